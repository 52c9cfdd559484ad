//! Holds src/command/table.rs against the server's own `COMMAND`. Set `REDIS_SERVER` to try the newest servers.

use bytes::Bytes;
use morsel::command::{self, Effect, Keys, Lookup, Treatment};

use crate::support::*;

/// A command, or one subcommand of a container such as OBJECT, as the server describes it.
struct Described {
    name: String,
    arity: i64,
    flags: Vec<String>,
    /// The first key, the last, and the step.
    span: [i64; 3],
    subcommands: Vec<Described>,
}

impl Described {
    fn from(reply: &Reply) -> Self {
        let fields = reply.items();
        Self {
            name: fields[0].text(),
            arity: fields[1].int(),
            flags: fields[2].texts(),
            span: [3, 4, 5].map(|at| fields[at].int()),
            subcommands: fields.get(9).map_or(&[][..], Reply::items).iter().map(Self::from).collect(),
        }
    }

    fn forms(&self) -> impl Iterator<Item = &Self> {
        self.subcommands.iter().chain([self])
    }

    fn has(&self, flag: &str) -> bool {
        self.forms().any(|form| form.flags.iter().any(|it| it == flag))
    }
}

fn disagreement(described: &Described, row: &command::Command) -> Option<&'static str> {
    let least = described.arity.unsigned_abs() as usize;
    let counts = if described.arity < 0 { least..least + 5 } else { least..least + 1 };
    let has_keys = described.forms().any(|form| form.span[0] > 0) || described.has("movablekeys");
    // The server gives shard channels and one cursor as keys, so that a cluster can route them.
    let has_keys = has_keys && !described.has("pubsub") && row.name != "clusterscan";
    let has_span = |span: [i64; 3]| described.forms().any(|form| form.span == span);
    if row.treatment == Treatment::Unknown {
        Some("has no row")
    } else if !counts.into_iter().all(|count| row.accepts(count)) {
        Some("takes more forms than its arity says")
    } else if described.has("write") && row.effect == Effect::Reads {
        Some("writes")
    } else if described.has("write") && has_keys && row.effect != Effect::Writes {
        Some("writes its keys")
    } else if described.has("blocking") && !matches!(row.treatment, Treatment::Blocking | Treatment::Wait) {
        Some("blocks")
    } else {
        let agrees = match row.keys {
            Keys::Span { last: 0, .. } => !has_keys,
            // Their one key never moves, but Redis finds it with a function.
            Keys::Span { .. } if described.has("movablekeys") => ["memory", "sort_ro"].contains(&row.name),
            Keys::Span { first, last, step } => has_span([first.into(), last.into(), step.into()]),
            _ => described.has("movablekeys"),
        };
        (!agrees).then_some("has other keys")
    }
}

#[test]
fn every_command_of_the_server_has_a_row_that_agrees_with_it() {
    let (redis, lookup) = (Redis::start(), Lookup::default());
    let commands: Vec<_> = redis.client().call("COMMAND").items().iter().map(Described::from).collect();
    assert!(commands.len() > 200);
    let complain = |it: &Described| Some(format!("{} {}", it.name, disagreement(it, lookup.find(it.name.as_bytes()))?));
    assert_eq!(commands.iter().filter_map(complain).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_command_that_runs_in_a_script_is_marked_if_the_server_lacks_it() {
    let redis = Redis::start();
    let runs_in_script = |treatment| {
        use Treatment::*;
        matches!(treatment, Put | GetEx | Aware(_) | Whole(_) | Moves(_) | InPlace(_) | Counts(_))
    };
    for row in command::COMMANDS.iter().filter(|row| row.everywhere && runs_in_script(row.treatment)) {
        assert!(redis.has_command(row.name), "{}", row.name);
    }
}

#[test]
fn keys_that_move_are_found_where_the_server_finds_them() {
    let (redis, lookup) = (Redis::start(), Lookup::default());
    let examples = commands(
        "blmpop 0 2 a b LEFT; bzmpop 0 2 a b MIN; lmpop 2 a b LEFT; zmpop 1 a MIN COUNT 2; sintercard 2 a b LIMIT 1;
         eval s 2 a b c; eval_ro s 1 a b; evalsha s 1 a b; evalsha_ro s 1 a b; fcall f 1 a b; fcall_ro f 2 a b;
         georadius a 0 0 1 m STORE b; georadius a 0 0 1 m STOREDIST b; georadiusbymember a x 1 m COUNT 1 STORE b;
         georadiusbymember a store 1 m; migrate h 1 a 0 1; migrate h 1 `` 0 1 COPY KEYS a b;
         msetex 2 a 1 b 2 EX 5; sort a; sort a BY w LIMIT 0 1 STORE b; stralgo LCS KEYS a b LEN;
         xread COUNT 1 STREAMS a b 0 0; xreadgroup GROUP g c STREAMS a >;
         sort a GET store STORE b; sort a STORE b STORE c; xreadgroup GROUP streams c STREAMS a >;
         zdiff 2 a b; zinter 2 a b WITHSCORES; zintercard 1 a LIMIT 1; zunion 2 a b WEIGHTS 1 2;
         zdiffstore a 1 b; zinterstore a 2 b c; zunionstore a 2 b c AGGREGATE MIN",
    );
    for row in command::COMMANDS.iter().filter(|row| !matches!(row.keys, Keys::Span { .. })) {
        assert!(examples.iter().any(|example| example.0[0] == row.name.as_bytes()), "no example of {}", row.name);
    }
    let mut wrong = Vec::new();
    for example in examples.iter().filter(|example| redis.has_command(&example.name())) {
        let args: Vec<Bytes> = example.0.iter().cloned().map(Bytes::from).collect();
        let mut found: Vec<_> = lookup.find(&args[0]).keys.positions(&args).map(|at| Reply::bulk(&args[at])).collect();
        let mut native = redis.client().call(cmd!("COMMAND GETKEYS", example)).items().to_vec();
        found.sort();
        native.sort();
        if found != native {
            wrong.push(format!("{example:?} has {native:?}, not {found:?}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}
