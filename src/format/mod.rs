//! What morsel stores: the manifest's bytes and the names of its keys. No I/O and no clock.
//!
//! docs/format.md describes the format. The scripts in `store/lua` read and write the same bytes, and alone know the
//! ledger's records.

mod manifest;
mod names;

pub use manifest::{Id, MAGIC, MANIFEST_LEN, Manifest, Unreadable, is_manifest};
pub use names::Namespace;

/// The largest HyperLogLog: a header, and a sparse body that has not yet turned dense.
const HYPERLOGLOG_LIMIT: usize = 16 + 16384;

/// Whether a client's value goes into chunks, given the limit for its key.
///
/// One that looks like a manifest always does, so that it comes back as it went in and forges nothing.
#[inline]
pub fn needs_chunks(value: &[u8], chunk_size: Option<usize>) -> bool {
    let is_hyperloglog = || value.len() <= HYPERLOGLOG_LIMIT && value.starts_with(b"HYLL");
    chunk_size.is_some_and(|limit| value.len() > limit && !is_hyperloglog()) || is_manifest(value)
}

/// How many bytes go into one chunk: 16 less than the largest jemalloc size class within `chunk_size`.
///
/// Redis adds a few bytes to a string, so a chunk of a whole class would spill into the next, a quarter larger.
pub fn stride_for(chunk_size: usize) -> usize {
    let class_step = ((1 << chunk_size.ilog2()) / 4).max(16);
    chunk_size / class_step * class_step - 16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_fills_a_size_class_without_spilling() {
        let strides = [64, 100, 10_000, 10_240, 65_536, 100_000].map(stride_for);
        assert_eq!(strides, [48, 80, 8176, 10_224, 65_520, 98_288]);
    }
}
