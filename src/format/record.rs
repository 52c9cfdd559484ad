//! The first ledger record of a value that is stored in one flight. `store/lua/ledger.lua` writes all others.

use bytes::BufMut;

use super::Manifest;

/// The deadline of chunks whose owner has a TTL, in the year 6429.
pub const FAR_OFF: i64 = 1 << 47;
/// How soon the janitor first looks at a value, in milliseconds.
pub const FIRST_LOOK: i64 = 1000;
const LIVE_STRING: [u8; 2] = [0, 2];

/// `expiry` is the deadline of its chunks, or 0.
pub fn live_record(manifest: &Manifest, owner: &[u8], now: i64, expiry: i64) -> Vec<u8> {
    let (leased, pinned, readers) = (0, 0, 0);
    let mut record = LIVE_STRING.to_vec();
    [expiry, now, leased, pinned].into_iter().for_each(|time| record.put_f64(time as f64));
    record.put_u32(readers);
    record.put_u32(manifest.chunks() as u32);
    record.put_f64(manifest.length as f64);
    record.put_slice(owner);
    record
}
