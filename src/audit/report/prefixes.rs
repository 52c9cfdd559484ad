//! Totals by key prefix, two levels deep, in bounded memory however keys are named.

use foldhash::HashMap;
use serde::Serialize;

use crate::text::Key;

const SEPARATORS: &[u8] = b":/|";
const MOST_PREFIXES: usize = 1000;
/// A prefix with more different continuations is followed by ids, not names.
const MOST_CHILDREN: usize = 40;
const LONGEST_NAME: usize = 48;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub keys: u64,
    pub bytes: u64,
    pub big_keys: u64,
    pub big_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Prefix {
    /// Such as `user:*`; a lone `*` stands for all other keys.
    pub prefix: Key,
    #[serde(flatten)]
    pub totals: Totals,
    /// The largest first. Keys with no further prefix are in none of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Prefix>,
}

#[derive(Default)]
pub(super) struct Prefixes(HashMap<Vec<u8>, Branch>);

#[derive(Default)]
struct Branch {
    totals: Totals,
    children: HashMap<Vec<u8>, Totals>,
    has_too_many: bool,
}

impl Totals {
    pub(super) fn add(&mut self, more: Self) {
        self.keys += more.keys;
        self.bytes += more.bytes;
        self.big_keys += more.big_keys;
        self.big_bytes += more.big_bytes;
    }

    pub(super) fn without(self, part: Self) -> Self {
        Self {
            keys: self.keys - part.keys,
            bytes: self.bytes - part.bytes,
            big_keys: self.big_keys - part.big_keys,
            big_bytes: self.big_bytes - part.big_bytes,
        }
    }
}

impl Prefix {
    pub(super) fn name(&self) -> String {
        if self.prefix.0 == b"*" { "(other keys)".to_owned() } else { self.prefix.to_string() }
    }
}

impl Prefixes {
    pub fn add(&mut self, key: &[u8], totals: Totals) {
        let (first, rest) = split(key);
        let first = if self.0.len() < MOST_PREFIXES || self.0.contains_key(first) { first } else { b"" };
        let branch = entry(&mut self.0, first);
        branch.totals.add(totals);
        let (second, _) = split(rest);
        if !first.is_empty() && !second.is_empty() && !second.starts_with(b"*") && !branch.has_too_many {
            entry(&mut branch.children, second).add(totals);
            if branch.children.len() > MOST_CHILDREN {
                (branch.children, branch.has_too_many) = (HashMap::default(), true);
            }
        }
    }

    pub fn finish(self) -> Vec<Prefix> {
        let name = |first: &[u8], second: &[u8]| Key([first, second, b"*"].concat());
        largest_first(self.0.into_iter().map(|(first, Branch { totals, children, .. })| {
            let child =
                |(second, totals): (Vec<u8>, _)| Prefix { prefix: name(&first, &second), totals, children: Vec::new() };
            Prefix { prefix: name(&first, b""), totals, children: largest_first(children.into_iter().map(child)) }
        }))
    }
}

/// Allocates only for a new name.
fn entry<'a, T: Default>(map: &'a mut HashMap<Vec<u8>, T>, name: &[u8]) -> &'a mut T {
    if !map.contains_key(name) {
        map.insert(name.to_vec(), T::default());
    }
    map.get_mut(name).expect("it has just been inserted")
}

fn largest_first(prefixes: impl Iterator<Item = Prefix>) -> Vec<Prefix> {
    let mut prefixes: Vec<Prefix> = prefixes.collect();
    let weight = |prefix: &Prefix| (prefix.totals.bytes, prefix.totals.keys);
    prefixes.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.prefix.cmp(&b.prefix)));
    prefixes
}

/// A key's first part with its separator, in which `*` stands for an id, and the rest.
fn split(key: &[u8]) -> (&[u8], &[u8]) {
    // Django's keys start with `:1:`.
    let Some(end) = key.iter().skip(1).position(|byte| SEPARATORS.contains(byte)) else { return (b"", b"") };
    let (part, rest) = key.split_at(end + 2);
    let (name, separator) = part.split_at(part.len() - 1);
    let digits = name.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_id = digits == name.len() || digits >= 4 || name.len() > LONGEST_NAME || name.contains(&b'@');
    match separator {
        _ if !is_id => (part, rest),
        b":" => (b"*:", rest),
        b"/" => (b"*/", rest),
        _ => (b"*|", rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(keys: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut prefixes = Prefixes::default();
        keys.into_iter().for_each(|key| prefixes.add(key.as_bytes(), Totals { keys: 1, ..Totals::default() }));
        let line = |prefix: &Prefix| format!("{} {}", prefix.prefix, prefix.totals.keys);
        prefixes.finish().iter().flat_map(|it| [it].into_iter().chain(&it.children).map(line)).collect()
    }

    #[test]
    fn ids_are_not_taken_for_prefixes() {
        let keys = ["user:1:name", "user:2:name", "user:vip:3", "user:4", "7:cart:1", "8:cart:2", ":1:page", "plain"];
        let expected = ["user:* 4", "user:vip:* 1", "*:* 2", "*:cart:* 2", "* 1", ":1:* 1"];
        assert_eq!(outline(keys.map(String::from)), expected);
    }

    #[test]
    fn endless_names_take_bounded_room_and_every_key_still_counts() {
        let word = |number: usize| number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
        assert_eq!(outline((0..5000).map(|number| format!("app:{}:x", word(number)))), ["app:* 5000"]);
        let lines = outline((0..5000).map(|number| format!("{}:x", word(number))));
        assert_eq!((lines.len(), &*lines[0]), (MOST_PREFIXES + 1, "* 4000"));
    }
}
