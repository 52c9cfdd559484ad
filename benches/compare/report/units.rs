//! Numbers as people read them.

use crate::support::{KIB, MIB};

/// With about three significant digits, or all the whole ones.
pub fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => count(value.round() as usize),
    }
}

pub fn count(value: usize) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", count(value / 1000), value % 1000) }
}

pub fn size(bytes: usize) -> String {
    match bytes {
        ..KIB => format!("{bytes} B"),
        _ if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
        _ if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
        _ => format!("{} KiB + {}", bytes / KIB, bytes % KIB),
    }
}
