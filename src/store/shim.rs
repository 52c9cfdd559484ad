//! Builds the prelude for a client's script, with the handlers of the commands that the script can run.
//!
//! Redis keeps every script that it has compiled, and hashes each body that it is sent, so less is better.

use memchr::memmem;

use super::linker::{Linker, minify};
use super::slices;
use crate::command::{COMMANDS, Command, Treatment};

/// `prelude.lua` with its library, for these commands.
pub(super) fn prelude(linker: &Linker, commands: &[&'static Command]) -> String {
    let entry = |it: &&Command| Some(format!("HANDLERS['{}']={{{},{}}}", it.name, handler_of(it)?, it.arity));
    let handlers: Vec<String> = commands.iter().filter_map(entry).collect();
    let (test, library) = slices::in_prelude(linker, &handlers, commands);
    minify(include_str!("prelude.lua")).replace("return SLICING_TEST", &test).replace("return LIBRARY", &library)
}

/// Within a script, a handler gives whole values and Lua's numbers, where the proxy would finish the work.
fn handler_of(command: &Command) -> Option<&'static str> {
    use Treatment::*;
    Some(match command.treatment {
        Put => "on_set",
        GetEx => "on_getex",
        Aware("on_getdel") => return None,
        Aware("view_range") => "on_getrange",
        Whole("exact_bitfield") | InPlace("exact_bitfield") => "on_bitfield",
        Aware(handler) | Whole(handler) | Moves(handler) | InPlace(handler) | Counts(handler) => handler,
        List if command.name == "keys" => "on_keys",
        List => "on_scan",
        Info => "on_info",
        Select => "on_select",
        Flush => "on_flush",
        _ => return None,
    })
}

/// The commands that a script can run, if each use of `redis` plainly shows that. `None` means any.
pub(super) fn commands_in(source: &[u8]) -> Option<Vec<&'static Command>> {
    if ["server", "_G", "load", "fenv", "debug"].iter().any(|way| memmem::find(source, way.as_bytes()).is_some()) {
        return None;
    }
    let mut names = Vec::new();
    for at in memmem::find_iter(source, b"redis") {
        let field = source[at + b"redis".len()..].strip_prefix(b".")?;
        let (field, rest) = field.split_at(field.iter().position(|&byte| !is_in_name(byte))?);
        match field {
            b"" => return None,
            b"call" | b"pcall" => names.push(literal_name(rest)?),
            _ => {}
        }
    }
    let is_named = |command: &&Command| names.iter().any(|name| name.eq_ignore_ascii_case(command.name.as_bytes()));
    Some(COMMANDS.iter().filter(is_named).collect())
}

/// The first argument of a call, if it is a quoted word and nothing more.
fn literal_name(call: &[u8]) -> Option<&[u8]> {
    let [quote @ (b'"' | b'\''), rest @ ..] = call.trim_ascii_start().strip_prefix(b"(")?.trim_ascii_start() else {
        return None;
    };
    let (name, rest) = rest.split_at(rest.iter().position(|&byte| !is_in_name(byte))?);
    matches!(rest.strip_prefix(&[*quote])?.trim_ascii_start().first(), Some(b',' | b')')).then_some(name)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

#[cfg(test)]
mod tests {
    fn names(source: &str) -> Option<Vec<&'static str>> {
        Some(super::commands_in(source.as_bytes())?.iter().map(|command| command.name).collect())
    }

    #[test]
    fn plain_calls_name_their_commands() {
        let source = "redis.pcall ( \"SET\" , k, v) redis.log(redis.LOG_DEBUG, 'x') return redis.call('dbsize')";
        assert_eq!(names(source), Some(vec!["dbsize", "set"]));
    }

    #[test]
    fn any_other_way_to_call_may_run_any_command() {
        for source in [
            "return redis.call(ARGV[1])",
            "return redis.call('get' .. 'range', k, 0, 1)",
            "return redis.call('\\103et', k)",
            "local call = redis.call; return call('get', k)",
            "local r = redis; return r.call('get', k)",
            "return redis. call('get', k)",
            "return redis['call']('get', k)",
            "return redis.call'dbsize'",
            "return _G['red' .. 'is'].call('get', k)",
        ] {
            assert_eq!(names(source), None, "{source}");
        }
    }
}
