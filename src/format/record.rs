//! The first ledger record of a value that is stored with plain commands. `store/lua/ledger.lua` writes all others.

use bytes::BufMut;

use super::Manifest;

/// The deadline of chunks whose owner has a TTL, in the year 6429.
pub const FAR_OFF: i64 = 1 << 47;
/// How soon the janitor first looks at a value, in milliseconds.
pub const FIRST_LOOK: i64 = 1000;
/// As in `store/lua/leases.lua`.
pub const LEASE_TERM: i64 = 30_000;
const STRING: u8 = 0;
const UPLOADING: u8 = 1;
const LIVE: u8 = 2;

/// `expiry` is the deadline of its chunks, or 0.
pub fn live_record(manifest: &Manifest, owner: &[u8], now: i64, expiry: i64) -> Vec<u8> {
    record(LIVE, [expiry, now, 0], manifest, owner)
}

pub fn uploading_record(manifest: &Manifest, owner: &[u8], now: i64) -> Vec<u8> {
    record(UPLOADING, [0, now, now + LEASE_TERM], manifest, owner)
}

fn record(state: u8, [expiry, since, leased]: [i64; 3], manifest: &Manifest, owner: &[u8]) -> Vec<u8> {
    let (mut record, pinned, readers) = (vec![STRING, state], 0, 0);
    [expiry, since, leased, pinned].into_iter().for_each(|time| record.put_f64(time as f64));
    record.put_u32(readers);
    record.put_u32(manifest.chunks() as u32);
    record.put_f64(manifest.length as f64);
    record.put_slice(owner);
    record
}
