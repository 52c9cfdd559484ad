//! The groups whose values are compressed or spread.

use crate::support::*;

/// A part of a spread value was on a primary that has been lost. No other value may ever give this error.
pub const DAMAGE: &str = "this value is damaged: a chunk is missing";

pub const RULES: &str = "
[[rule]]
match = 'lz4:*'
compress = 'lz4'

[[rule]]
match = 'zstd:*'
compress = 'zstd'

[[rule]]
match = 'spread:*'
spread = true
";

/// For a group of strings.
pub fn prefix(number: usize) -> &'static str {
    ["", "", "lz4:", "zstd:", "spread:", "spread:", "", ""][number % 8]
}

/// A rule takes effect only when all morsels have had time to adopt it.
pub fn await_rules(morsel: &Morsel) {
    eventually("values are sealed", || {
        let probe = [cmd!("SET zstd:probe", vec![0; MIB]), cmd!("MEMORY USAGE zstd:probe"), cmd!("DEL zstd:probe")];
        matches!(morsel.client().pipeline(&probe)[1], Reply::Int(size) if size < MIB as i64 / 2)
    });
}
