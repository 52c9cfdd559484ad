//! The commands that run as a script on a key under a slicing rule. The handlers are in `store/lua/slices`.

use super::{Args, Command, Treatment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sliced {
    pub name: &'static str,
    pub handler: &'static str,
    /// Tried before the handler is even built.
    pub quick: Option<&'static str>,
    pub shape: Shape,
    /// The handler writes nothing, not even a scratch key.
    pub read_only: bool,
    /// The handler may leave a part of its reply for the proxy to fetch.
    pub streams: bool,
    /// It runs only within the `max_elements` of its key's rule.
    pub is_limited: bool,
}

/// What a handler's reply stands for. Lua has no 64-bit integers, and no maps or sets that keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Plain,
    /// Text is an integer.
    Integer,
    /// The rest say what a flat array is in RESP3.
    Map,
    Set,
    /// With WITHVALUES, pairs.
    Pairs,
    /// With WITHSCORES, pairs of a member and a double.
    Scored,
}

const fn row(name: &'static str, handler: &'static str) -> Sliced {
    Sliced { name, handler, quick: None, shape: Shape::Plain, read_only: false, streams: false, is_limited: false }
}

const fn read(name: &'static str, handler: &'static str) -> Sliced {
    Sliced { read_only: true, ..row(name, handler) }
}

/// A read of one key, which Redis can answer itself if that is plain.
const fn simple(name: &'static str, handler: &'static str) -> Sliced {
    Sliced { quick: Some("quick_read"), ..read(name, handler) }
}

const fn adding(name: &'static str, handler: &'static str) -> Sliced {
    Sliced { quick: Some("quick_write"), ..row(name, handler) }
}

const fn removing(name: &'static str) -> Sliced {
    Sliced { quick: Some("quick_remove"), ..row(name, "sliced_remove") }
}

pub static SLICED: &[Sliced] = &[
    simple("hget", "sliced_get"),
    adding("hset", "sliced_set"),
    adding("sadd", "sliced_add"),
    simple("sismember", "sliced_test"),
    row("copy", "sliced_copy"),
    row("dump", "sliced_dump"),
    row("expire", "sliced_expire"),
    row("expireat", "sliced_expire"),
    removing("hdel"),
    simple("hexists", "sliced_test"),
    row("hexpire", "sliced_fields"),
    row("hexpireat", "sliced_fields"),
    simple("hexpiretime", "sliced_no_ttl"),
    simple("hgetall", "sliced_list").giving(Shape::Map),
    row("hgetdel", "sliced_fields"),
    row("hgetex", "sliced_fields"),
    adding("hincrby", "sliced_increment").giving(Shape::Integer),
    row("hincrbyfloat", "sliced_increment"),
    simple("hkeys", "sliced_list"),
    simple("hlen", "sliced_size"),
    simple("hmget", "sliced_gets"),
    adding("hmset", "sliced_set"),
    row("hpersist", "sliced_fields"),
    row("hpexpire", "sliced_fields"),
    row("hpexpireat", "sliced_fields"),
    simple("hpexpiretime", "sliced_no_ttl"),
    simple("hpttl", "sliced_no_ttl"),
    read("hrandfield", "sliced_random").giving(Shape::Pairs),
    read("hscan", "sliced_scan"),
    row("hsetex", "sliced_fields"),
    row("hsetnx", "sliced_set"),
    simple("hstrlen", "sliced_strlen"),
    simple("httl", "sliced_no_ttl"),
    simple("hvals", "sliced_list"),
    read("memory", "sliced_about"),
    row("migrate", "sliced_migrate"),
    row("move", "sliced_move"),
    read("object", "sliced_about"),
    row("persist", "sliced_persist"),
    row("pexpire", "sliced_expire"),
    row("pexpireat", "sliced_expire"),
    row("rename", "sliced_rename"),
    row("renamenx", "sliced_rename"),
    row("restore", "sliced_restore"),
    row("restore-asking", "sliced_restore"),
    read("scan", "sliced_scan_keys"),
    simple("scard", "sliced_size"),
    read("sdiff", "sliced_combine").giving(Shape::Set),
    row("sdiffstore", "sliced_combine_store"),
    read("sinter", "sliced_combine").giving(Shape::Set),
    read("sintercard", "sliced_intercard"),
    row("sinterstore", "sliced_combine_store"),
    simple("smembers", "sliced_list").giving(Shape::Set),
    simple("smismember", "sliced_tests"),
    row("smove", "sliced_move_member"),
    row("sort", "sliced_sort"),
    row("sort_ro", "sliced_sort"),
    row("spop", "sliced_pop").giving(Shape::Set),
    read("srandmember", "sliced_random"),
    removing("srem"),
    read("sscan", "sliced_scan"),
    read("sunion", "sliced_combine").giving(Shape::Set),
    row("sunionstore", "sliced_combine_store"),
    read("type", "sliced_type"),
    row("zdiff", "sliced_scored").giving(Shape::Scored),
    row("zdiffstore", "sliced_scored"),
    row("zinter", "sliced_scored").giving(Shape::Scored),
    row("zintercard", "sliced_scored"),
    row("zinterstore", "sliced_scored"),
    row("zunion", "sliced_scored").giving(Shape::Scored),
    row("zunionstore", "sliced_scored"),
];

impl Sliced {
    const fn giving(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn of(command: &Command) -> Option<Self> {
        SLICED.iter().find(|row| row.name == command.name).copied()
    }

    /// The same command, with long replies left to the proxy. A snapshot is a write.
    pub fn streaming(self) -> Self {
        match self.handler {
            "sliced_list" => Self { handler: "sliced_stream", read_only: false, streams: true, ..self },
            "sliced_get" => Self { handler: "sliced_view", streams: true, ..self },
            "sliced_gets" => Self { handler: "sliced_views", streams: true, ..self },
            _ => self,
        }
    }

    /// Whether it is short enough to share a script with the same command from other clients.
    pub fn gathers(&self) -> bool {
        self.quick.is_some() && !self.is_limited && !matches!(self.handler, "sliced_list" | "sliced_stream")
    }

    /// Whether its quick way is that for commands that add to their key.
    pub fn adds(&self) -> bool {
        self.quick == Some("quick_write")
    }

    /// Whether it is a write to the members of one hash or set.
    pub fn changes_one_key(&self) -> bool {
        matches!(self.name, "sadd" | "srem" | "spop") || self.name.starts_with('h') && !self.read_only && !self.streams
    }

    /// Whether the arguments after its key are fields and their values.
    pub fn sets_fields(&self) -> bool {
        self.handler == "sliced_set"
    }

    /// The same command, with manifests of uploads in place of long values.
    pub fn staged(self) -> Self {
        Self { handler: "sliced_set_staged", quick: None, ..self }
    }

    /// The handler that the command has for chunked strings, if any.
    pub fn usual(&self) -> Option<&'static str> {
        use Treatment::{Aware, Moves, Whole};
        match super::COMMANDS.iter().find(|command| command.name == self.name)?.treatment {
            Aware(handler) | Moves(handler) | Whole(handler) => Some(handler),
            _ => None,
        }
    }

    /// The shape of the reply to these arguments.
    pub fn shape_for(&self, args: &impl Args) -> Shape {
        let first_option = match self.shape {
            Shape::Pairs => 3,
            Shape::Scored => args.natural(1).unwrap_or(0).saturating_add(2),
            shape => return shape,
        };
        let option = if self.shape == Shape::Pairs { "withvalues" } else { "withscores" };
        args.find(first_option, option).map_or(Shape::Plain, |_| self.shape)
    }
}
