//! Builds scripts from the Lua library: each gets the definitions that it uses, on one line.
//!
//! Redis hashes a script's body whenever it is sent, and builds its functions whenever it runs, so less is faster.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

const LIBRARY: &[&str] = &[
    include_str!("lua/audit.lua"),
    include_str!("lua/bitfield.lua"),
    include_str!("lua/bytes.lua"),
    include_str!("lua/catalog.lua"),
    include_str!("lua/cluster.lua"),
    include_str!("lua/codecs.lua"),
    include_str!("lua/commit.lua"),
    include_str!("lua/context.lua"),
    include_str!("lua/convert.lua"),
    include_str!("lua/dump.lua"),
    include_str!("lua/emulate.lua"),
    include_str!("lua/in_place.lua"),
    include_str!("lua/janitor.lua"),
    include_str!("lua/keys.lua"),
    include_str!("lua/leases.lua"),
    include_str!("lua/ledger.lua"),
    include_str!("lua/limits.lua"),
    include_str!("lua/listing.lua"),
    include_str!("lua/manifest.lua"),
    include_str!("lua/plain.lua"),
    include_str!("lua/ranges.lua"),
    include_str!("lua/rights.lua"),
    include_str!("lua/sealed.lua"),
    include_str!("lua/shim.lua"),
    include_str!("lua/slices/algebra.lua"),
    include_str!("lua/slices/convert.lua"),
    include_str!("lua/slices/deadlines.lua"),
    include_str!("lua/slices/gathering.lua"),
    include_str!("lua/slices/inspection.lua"),
    include_str!("lua/slices/janitor.lua"),
    include_str!("lua/slices/keys.lua"),
    include_str!("lua/slices/layout.lua"),
    include_str!("lua/slices/members.lua"),
    include_str!("lua/slices/migration.lua"),
    include_str!("lua/slices/parts.lua"),
    include_str!("lua/slices/quick.lua"),
    include_str!("lua/slices/random.lua"),
    include_str!("lua/slices/reads.lua"),
    include_str!("lua/slices/reshaping.lua"),
    include_str!("lua/slices/rights.lua"),
    include_str!("lua/slices/scans.lua"),
    include_str!("lua/slices/shim.lua"),
    include_str!("lua/slices/snapshots.lua"),
    include_str!("lua/slices/values.lua"),
    include_str!("lua/slices/writes.lua"),
    include_str!("lua/spacers.lua"),
    include_str!("lua/spread.lua"),
    include_str!("lua/whole.lua"),
];

/// Statements that do not depend on one another, and the code that follows them.
pub(super) struct Body<'a> {
    pub statements: &'a [String],
    pub last: &'a str,
}

pub(super) struct Linker {
    definitions: Vec<String>,
    by_name: HashMap<String, usize>,
}

impl Default for Linker {
    /// A definition starts with a name or `function` in the first column.
    fn default() -> Self {
        let mut sources: Vec<String> = Vec::new();
        for line in LIBRARY.iter().flat_map(|file| file.lines()) {
            if line != "end" && line.starts_with(is_word) {
                sources.push(String::new());
            }
            if let Some(source) = sources.last_mut() {
                source.extend([line, "\n"]);
            }
        }
        let definitions = with_numbers_inlined(&Vec::from_iter(sources.iter().map(|source| minify(source))));
        let mut by_name = HashMap::default();
        for (index, definition) in definitions.iter().enumerate() {
            let names = definition.trim_start_matches("function ").split(['(', '=']).next().unwrap_or_default();
            by_name.extend(names.split(',').filter(|&name| name != "_").map(|name| (name.to_owned(), index)));
        }
        Self { definitions, by_name }
    }
}

impl Linker {
    /// `code`, after all that it needs.
    pub fn link(&self, code: &str) -> String {
        self.link_in_turn(&[code])
    }

    /// Each part after what it needs and no earlier part did.
    pub fn link_in_turn(&self, parts: &[&str]) -> String {
        self.link_without(&[], parts)
    }

    /// The same, with nil for the `lacking` names.
    pub fn link_without(&self, lacking: &[&str], parts: &[&str]) -> String {
        let mut script: String = lacking.iter().map(|name| format!("local {name} ")).collect();
        let mut added = lacking.iter().filter_map(|&name| self.by_name.get(name).copied()).collect();
        for code in parts {
            self.add_needs(code, &mut added, &mut script);
            script.push_str(code);
        }
        script
    }

    /// The code of a function.
    pub fn link_body(&self, code: &Body) -> String {
        self.body(code, HashSet::default(), &mut HashSet::default())
    }

    /// For an `inner` that is defined at the end of `outer`. A function may use only 60 names from outside, so the
    /// functions that the two share reach it through a table.
    pub fn link_nested(&self, outer: &Body, inner: &Body) -> (String, String) {
        let mut known = HashSet::default();
        let needed_later = inner.statements.iter().flat_map(|it| self.needs(it)).chain(self.needs(inner.last));
        let before = self.body(outer, needed_later.collect(), &mut known);
        let body = self.body(inner, HashSet::default(), &mut known.clone());
        let is_shared = |name: &&str| {
            self.by_name
                .get(*name)
                .is_some_and(|&at| self.definitions[at].starts_with("function ") && known.remove(&at))
        };
        let shared = names_in(&body).filter(is_shared).collect::<Vec<_>>().join(",");
        let before = before.strip_suffix(outer.last).unwrap_or_default();
        (format!("{before}local shared={{{shared}}}{}", outer.last), format!("local {shared}=unpack(shared){body}"))
    }

    /// A function may have only 200 names at once, so what one statement alone needs is in a block with it.
    /// `visible` gains the definitions that are in no block.
    fn body(&self, code: &Body, mut needed_elsewhere: HashSet<usize>, visible: &mut HashSet<usize>) -> String {
        let mut script = String::new();
        self.add_needs(code.last, visible, &mut script);
        for index in code.statements.iter().flat_map(|statement| self.needs(statement)) {
            if !needed_elsewhere.insert(index) {
                self.add(index, visible, &mut script);
            }
        }
        for statement in code.statements {
            script.push_str("do ");
            self.add_needs(statement, &mut visible.clone(), &mut script);
            script.extend([statement, "end "]);
        }
        script + code.last
    }

    /// In order, so that the same script comes out every time.
    fn needs(&self, code: &str) -> BTreeSet<usize> {
        let mut needs = HashSet::default();
        self.add_needs(code, &mut needs, &mut String::new());
        needs.into_iter().collect()
    }

    fn add_needs(&self, code: &str, added: &mut HashSet<usize>, script: &mut String) {
        names_in(code).filter_map(|name| self.by_name.get(name)).for_each(|&index| self.add(index, added, script));
    }

    fn add(&self, index: usize, added: &mut HashSet<usize>, script: &mut String) {
        if added.insert(index) {
            self.add_needs(&self.definitions[index], added, script);
            script.extend(["local ", &self.definitions[index], " "]);
        }
    }
}

/// A constant that is a whole number then takes none of the 200 names that a Lua function may have.
fn with_numbers_inlined(definitions: &[String]) -> Vec<String> {
    let is_constant = |&(name, value): &(&str, &str)| {
        name.chars().all(|c| c.is_ascii_uppercase() || c == '_') && value.parse::<u64>().is_ok()
    };
    let numbers: HashMap<&str, &str> =
        definitions.iter().filter_map(|it| it.split_once('=')).filter(is_constant).collect();
    let inline = |definition: &String| {
        // The first token is the name that it defines.
        let number_for = |(at, token)| numbers.get(token).copied().filter(|_| at > 0).unwrap_or(token);
        tokens(definition).enumerate().map(number_for).collect()
    };
    definitions.iter().map(inline).collect()
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Splits code into string literals, words and single other characters. The library quotes with `'` only.
fn tokens(mut code: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut escaped = false;
        let end = match code.chars().next()? {
            '\'' => {
                let closes = |c| {
                    let plain = !escaped;
                    escaped = plain && c == '\\';
                    plain && c == '\''
                };
                code[1..].find(closes)? + 2
            }
            first if is_word(first) => code.find(|c| !is_word(c)).unwrap_or(code.len()),
            first => first.len_utf8(),
        };
        let (token, rest) = code.split_at(end);
        code = rest;
        Some(token)
    })
}

/// The words that are not fields or methods.
fn names_in(code: &str) -> impl Iterator<Item = &str> {
    let mut before = ["", ""];
    tokens(code).filter(move |&token| {
        let is_field = before[1] == ":" || before[1] == "." && before[0] != ".";
        before = [before[1], token];
        !is_field
    })
}

/// One line, without comments or needless spaces. Comments stand on lines of their own; `' .. '` joins literals.
pub(super) fn minify(source: &str) -> String {
    let lines: Vec<&str> =
        source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    let line = lines.join(" ").replace("' .. '", "");
    let (mut code, mut tokens) = (String::new(), tokens(&line).peekable());
    let tight = |c: char| "(){},=+*/<>~#".contains(c);
    while let Some(token) = tokens.next() {
        if token != " " || !(code.ends_with(tight) || tokens.peek().is_some_and(|next| next.starts_with(tight))) {
            code.push_str(token);
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_defined_twice() {
        let linker = Linker::default();
        let reachable: HashSet<usize> = linker.by_name.values().copied().collect();
        let mut hidden = linker.definitions.iter().enumerate().filter(|(index, _)| !reachable.contains(index));
        assert_eq!(hidden.next(), None);
    }

    #[test]
    fn only_constant_numbers_are_inlined() {
        let definitions = ["LIMIT=40", "count=0", "function f()return LIMIT+count,'LIMIT' end"].map(String::from);
        assert_eq!(
            with_numbers_inlined(&definitions),
            ["LIMIT=40", "count=0", "function f()return 40+count,'LIMIT' end"]
        );
    }

    #[test]
    fn a_script_gets_only_what_it_uses_and_that_first() {
        let script = Linker::default().link("return failure(run(ARGV)).now");
        let expected = "local function failure(reply)return type(reply)=='table' and reply.err or nil end \
            local try=redis.pcall local function run(a)return try(unpack(a))end return failure(run(ARGV)).now";
        assert_eq!(script, expected);
    }
}
