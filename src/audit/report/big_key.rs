//! One big key: how bad it is, and what to do about it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::settings::Settings;
use crate::text::Key;

/// Reading or freeing a key of this size whole takes Redis about a millisecond or more.
const HIGH: (u64, u64) = (1 << 20, 50_000);
/// Tens of milliseconds or more.
const CRITICAL: (u64, u64) = (32 << 20, 500_000);

/// What TYPE says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    String,
    Hash,
    Set,
    SortedSet,
    List,
    Stream,
    /// A module's.
    Other(Key),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Low,
    High,
    Critical,
}

#[derive(Clone, Debug, Serialize)]
pub struct Facts {
    pub db: u32,
    pub key: Key,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub elements: Option<u64>,
    /// A string's length, or Redis's estimate of a collection's memory.
    pub bytes: Option<u64>,
    pub ttl_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BigKey {
    #[serde(flatten)]
    pub facts: Facts,
    pub severity: Severity,
    /// It has a TTL, and Redis will free it in the foreground.
    pub expiry_stalls: bool,
    pub advice: String,
}

impl Kind {
    pub const BUILT_IN: [Self; 6] = [Self::String, Self::Hash, Self::Set, Self::SortedSet, Self::List, Self::Stream];

    /// `None` for `none`.
    pub fn named(name: &[u8]) -> Option<Self> {
        let known = Self::BUILT_IN.into_iter().find(|kind| kind.words().is_some_and(|it| it.0.as_bytes() == name));
        known.or_else(|| (name != b"none").then(|| Self::Other(name.into())))
    }

    pub fn length_command(&self) -> Option<&'static [u8]> {
        self.words().map(|(_, command)| command.as_bytes())
    }

    fn words(&self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::String => ("string", "STRLEN"),
            Self::Hash => ("hash", "HLEN"),
            Self::Set => ("set", "SCARD"),
            Self::SortedSet => ("zset", "ZCARD"),
            Self::List => ("list", "LLEN"),
            Self::Stream => ("stream", "XLEN"),
            Self::Other(_) => return None,
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(name) => name.fmt(f),
            _ => f.write_str(self.words().unwrap_or_default().0),
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Low => "low",
            Self::High => "high",
            Self::Critical => "critical",
        })
    }
}

impl BigKey {
    pub fn judge(facts: Facts, settings: &Settings, lazy_expiry: bool) -> Self {
        let reaches = |(bytes, elements)| facts.bytes >= Some(bytes) || facts.elements >= Some(elements);
        // No setting makes Redis free a string in the background, but that is one allocation.
        let is_slow_to_free = match facts.kind {
            Kind::String => reaches(CRITICAL),
            _ => !lazy_expiry && facts.elements > Some(settings.audit.big_elements as u64),
        };
        let expiry_stalls = facts.ttl_ms.is_some() && is_slow_to_free;
        let severity = match () {
            () if reaches(CRITICAL) => Severity::Critical,
            () if reaches(HIGH) || expiry_stalls => Severity::High,
            () => Severity::Low,
        };
        let advice = match advice(&facts, settings) {
            advice if !expiry_stalls => advice,
            advice if facts.kind == Kind::String => format!("its expiry will stall Redis: {advice}"),
            advice => format!("its expiry will stall Redis: set lazyfree-lazy-expire yes; {advice}"),
        };
        Self { facts, severity, expiry_stalls, advice }
    }
}

fn advice(facts: &Facts, settings: &Settings) -> String {
    let rule = settings.rule_for(&facts.key.0);
    let chunk_size = rule.and_then(|rule| rule.chunk_size).unwrap_or(settings.storage.chunk_size);
    let has_large_elements = facts.elements.is_some_and(|count| count <= settings.audit.big_elements as u64);
    let advice = match facts.kind {
        Kind::Hash | Kind::Set => return super::slicing_rule::advice(&facts.key.0, settings),
        Kind::String if rule.is_some_and(|rule| !rule.chunk) => "a rule keeps it whole; read it by GETRANGE",
        Kind::String if facts.bytes <= Some(chunk_size as u64) => "lower the chunk size, then run morsel migrate",
        Kind::String => "split it with morsel migrate",
        Kind::Other(_) => "spread it over several keys",
        _ if has_large_elements => "move large elements to keys of their own",
        Kind::SortedSet => "trim it with ZREMRANGEBYSCORE, in steps",
        Kind::List => "drain it, or trim it with LTRIM, in steps",
        Kind::Stream => "trim it with XTRIM, and add with MAXLEN ~",
    };
    advice.to_owned()
}
