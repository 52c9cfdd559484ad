//! The settings and state that scripts need, packed as `lua/context.lua` unpacks them.
//!
//! They travel as an argument, so that a script's SHA is the same through every morsel.

use bytes::BufMut;

use super::{Fitness, Health, SMALLEST_CHUNK_SIZE};
use crate::format::{self, Namespace, Place};
use crate::resp::Wire;
use crate::settings::{Mode, Rule, Settings};

/// Where a script runs. The Lua knows the numbers.
#[derive(Clone, Copy)]
pub enum Placement {
    Single = 0,
    Cluster = 1,
    /// In a cluster, and its last key is the guard.
    Guarded = 2,
}

pub(super) struct Context {
    pub smallest: usize,
    /// What goes before the tag, and what follows it.
    head: [Vec<u8>; 2],
    max_length: f64,
    rules: Vec<u8>,
    no_rules: Vec<u8>,
}

impl Context {
    pub fn new(settings: &Settings, namespace: &Namespace) -> Self {
        let (storage, any_other) = (&settings.storage, Rule::default());
        let size = |rule: &Rule| {
            (rule.chunk && storage.mode == Mode::Chunk).then_some(rule.chunk_size.unwrap_or(storage.chunk_size))
        };
        let rules: Vec<_> = settings.rules.iter().map(|rule| (lua_pattern(&rule.pattern), rule)).collect();
        let rules = [rules, vec![(Vec::new(), &any_other)]].concat();
        let smallest = rules.iter().filter_map(|(_, rule)| size(rule)).min().unwrap_or(u32::MAX as usize);
        let mut head = Vec::new();
        head.put_u32(smallest as u32);
        for length in [namespace.reserved().len(), namespace.base().len()] {
            head.put_u8(length as u8);
            head.put_slice(namespace.reserved());
        }
        let head = [head, [&namespace.check()[..], &[settings.server.allow_keys.into()]].concat()];
        let max_length = settings.limits.max_value_size as f64;
        Self { smallest, head, max_length, rules: pack_rules(&rules, size), no_rules: pack_rules(&rules, |_| None) }
    }

    pub fn write(
        &self,
        wire: &mut Wire,
        Place { db, tag }: Place,
        placement: Placement,
        health: Health,
        slicing: &[u8],
    ) {
        let rules = if health.fitness == Fitness::Unfit { &self.no_rules } else { &self.rules };
        let mut middle = [0; 30];
        let mut rest = &mut middle[..];
        rest.put_u8(placement as u8);
        rest.put_u32(db);
        rest.put_f64(self.max_length);
        rest.put_u8(health.eviction as u8);
        rest.put_u128(rand::random());
        let slicing_len = (slicing.len() as u32).to_be_bytes();
        // The tag ends `base`, and starts `stamp`.
        let ([before, after], tag) = (&self.head, tag.as_bytes());
        let parts = [&before[..], tag, b"}", tag, after, &middle, rules, slicing, &slicing_len];
        wire.header(b'$', parts.iter().map(|part| part.len()).sum::<usize>());
        parts.iter().for_each(|part| wire.put(part));
        wire.put(b"\r\n");
    }
}

fn pack_rules(rules: &[(Vec<u8>, &Rule)], chunk_size: impl Fn(&Rule) -> Option<usize>) -> Vec<u8> {
    let mut packed = Vec::new();
    for (pattern, rule) in rules {
        for limit in [chunk_size(rule), rule.max_elements, rule.max_value_size] {
            packed.put_f64(limit.map_or(f64::INFINITY, |limit| limit as f64));
        }
        packed.put_u32(format::stride_for(chunk_size(rule).unwrap_or(SMALLEST_CHUNK_SIZE)) as u32);
        packed.put_u16(pattern.len() as u16);
        packed.put_slice(pattern);
    }
    packed
}

/// A Lua pattern for a Redis glob. What each part matches is left to [`crate::glob`] to say.
pub(super) fn lua_pattern(glob: &str) -> Vec<u8> {
    let mut pattern = b"^".to_vec();
    let literal = |byte: u8, pattern: &mut Vec<u8>| match byte {
        0 => pattern.extend(b"%z"),
        _ if byte.is_ascii_punctuation() => pattern.extend([b'%', byte]),
        _ => pattern.push(byte),
    };
    for part in crate::glob::tokens(glob.as_bytes()) {
        let matching: Vec<u8> = (0..=255).filter(|&byte| crate::glob::matches(part, &[byte])).collect();
        match (part, &matching[..]) {
            (b"*", _) => pattern.extend(b".*"),
            (b"?", _) => pattern.push(b'.'),
            (_, []) => pattern.extend(b"[^%s%S]"),
            (_, &[byte]) => literal(byte, &mut pattern),
            _ => {
                pattern.push(b'[');
                matching.iter().for_each(|&byte| literal(byte, &mut pattern));
                pattern.push(b']');
            }
        }
    }
    pattern.push(b'$');
    pattern
}

#[cfg(test)]
mod tests {
    #[test]
    fn globs_become_anchored_lua_patterns() {
        let patterns =
            ["cart:*", "a?.\\*", "[a-c]x", "[]"].map(|glob| String::from_utf8(super::lua_pattern(glob)).unwrap());
        assert_eq!(patterns, ["^cart%:.*$", "^a.%.%*$", "^[abc]x$", "^[^%s%S]$"]);
    }
}
