//! SCAN over all nodes, which misses no key while slots move.
//!
//! It walks through the primaries, and then once more through the nodes to which a slot is moving: a key that left its
//! node before the scan came has arrived by then. If a slot has changed hands by the end, it begins again.

use std::time::Duration;

use bytes::Bytes;

use super::map::Map;
use super::router::Router;
use crate::resp::{Wire, frame};

/// The widths of a cursor's fields, from the lowest. They are small, since some clients keep a cursor in a double.
const PLACE_BITS: u32 = 10;
const PRIMARIES_BITS: u32 = 4;
const CENSUS_BITS: u32 = 14;

#[derive(Clone, Copy)]
struct Cursor {
    /// Among the primaries, followed by the importers.
    place: usize,
    /// Fingerprints, from when the scan began. `census` is never zero, which could end the scan.
    primaries: u64,
    census: u64,
    /// That node's own.
    inner: u64,
}

impl Cursor {
    fn unpack(mut number: u64) -> Self {
        let [place, primaries, census] = [PLACE_BITS, PRIMARIES_BITS, CENSUS_BITS].map(|bits| {
            let field = number % (1 << bits);
            number >>= bits;
            field
        });
        Self { place: place as usize, primaries, census, inner: number }
    }

    fn pack(self) -> u64 {
        ((self.inner << CENSUS_BITS | self.census) << PRIMARIES_BITS | self.primaries) << PLACE_BITS | self.place as u64
    }
}

impl Map {
    /// The share of a SCAN that is done at this cursor.
    pub fn scanned(&self, cursor: u64) -> f64 {
        let Cursor { place, inner, .. } = Cursor::unpack(cursor);
        ((place as f64 + inner.reverse_bits() as f64 / u64::MAX as f64) / self.primaries.len() as f64).min(1.0)
    }

    fn order_of_primaries(&self) -> u64 {
        let mut hasher = crc32fast::Hasher::new();
        self.primaries.iter().for_each(|node| hasher.update(node.address().to_string().as_bytes()));
        u64::from(hasher.finalize()) % (1 << PRIMARIES_BITS)
    }
}

impl Router {
    pub async fn scan(&mut self, map: &Map, mut args: Vec<Bytes>) -> Bytes {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<u64>().ok();
        let Some(mut cursor) = number(&args[1]).map(Cursor::unpack) else { return frame::error("ERR invalid cursor") };
        if cursor.census == 0 || cursor.primaries != map.order_of_primaries() {
            cursor = self.beginning(map).await.0;
        }
        let node = match cursor.place.checked_sub(map.primaries.len()) {
            None => Some(map.primaries[cursor.place].clone()),
            Some(place) => self.cluster.census().await.importers.into_iter().nth(place),
        };
        // If the slot has arrived meanwhile, any node will do for Redis's answer to the options.
        args[1] = cursor.inner.to_string().into();
        let mut request = Wire::default();
        request.shared_command(&args);
        let reply = self.call(node.as_ref().unwrap_or(&map.primaries[0]), request.into_bytes()).await;
        let [inner, keys] = frame::elements(&reply).collect::<Vec<_>>()[..] else { return reply };
        cursor.inner = node.and(frame::bulk(inner).and_then(number)).unwrap_or(0);
        cursor.place += usize::from(cursor.inner == 0);
        let is_last = cursor.inner == 0 && cursor.place >= map.primaries.len();
        let next = if is_last { self.after_primaries(cursor).await } else { cursor.pack() };
        let mut wire = Wire::default();
        wire.header(b'*', 2);
        wire.number(next);
        wire.put(keys);
        wire.into_bytes()
    }

    /// The cursor with which a scan would begin now, and the number of nodes that it would visit.
    async fn beginning(&self, map: &Map) -> (Cursor, usize) {
        let now = self.cluster.census().await;
        let census = u64::from(now.fingerprint) % ((1 << CENSUS_BITS) - 1) + 1;
        let cursor = Cursor { place: 0, primaries: map.order_of_primaries(), census, inner: 0 };
        (cursor, map.primaries.len() + now.importers.len())
    }

    async fn after_primaries(&self, cursor: Cursor) -> u64 {
        self.cluster.refresh_if_older(Duration::ZERO).await;
        let Some(map) = self.cluster.known_map() else { return 0 };
        match self.beginning(&map).await {
            (anew, _) if (anew.primaries, anew.census) != (cursor.primaries, cursor.census) => anew.pack(),
            (_, nodes) if cursor.place < nodes => cursor.pack(),
            _ => 0,
        }
    }
}
