//! What morsel stores: the manifest's bytes and the names of its keys. No I/O and no clock.
//!
//! docs/format.md describes the format. The scripts in `store/lua` read and write the same bytes, and alone read the
//! ledger's records.

mod codec;
mod manifest;
mod names;
mod record;
mod tag;

pub use codec::Codec;
pub use manifest::{Id, MAGIC, MANIFEST_LEN, Manifest, Seal, Unreadable, is_manifest};
pub use names::{ChunkKeys, Namespace};
pub use record::{FAR_OFF, FIRST_LOOK, LEASE_TERM, live_record, uploading_record};
pub use tag::{MOST_PARTS, Place, SLOTS, Tag, slot_of};

/// How much of a value [`is_hyperloglog`] looks at.
pub const TELLING_BYTES: usize = 8;
const DENSE_HYPERLOGLOG: usize = 12_304;

/// Redis alone can work on these, so they stay whole. A sparse one has no fixed length, but a longer header.
pub fn is_hyperloglog(start: &[u8], length: usize) -> bool {
    start.starts_with(b"HYLL\x01\0\0\0") || length <= 2 * DENSE_HYPERLOGLOG && start.starts_with(b"HYLL")
}

/// Whether a client's value goes into chunks, given the limit for its key.
///
/// One that looks like a manifest always does, so that it comes back as it went in and forges nothing.
#[inline]
pub fn needs_chunks(value: &[u8], chunk_size: Option<usize>) -> bool {
    chunk_size.is_some_and(|limit| value.len() > limit && !is_hyperloglog(value, value.len())) || is_manifest(value)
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
