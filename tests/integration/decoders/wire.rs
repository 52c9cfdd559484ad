//! [`Wire`] against a plain vector.

use std::io::IoSlice;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use morsel::resp::Wire;
use proptest::collection::vec;
use proptest::prelude::*;

use super::seeded;
use crate::support::{MIB, payload};

#[derive(Clone, Debug)]
enum Change {
    Put(Bytes),
    Share(Bytes),
    Append(Vec<Bytes>),
    Advance(usize),
}

/// Lengths around those at which a wire stops copying, and starts a new piece.
fn length() -> impl Strategy<Value = usize> {
    prop_oneof![0..3_usize, 0..200_usize, 4094..4098_usize, 130_000..270_000_usize]
}

fn change() -> impl Strategy<Value = Change> {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| payload(1, MIB).into());
    let bytes = || (0..1000_usize, length()).prop_map(|(start, len)| NOISE.slice(start..start + len));
    prop_oneof![
        bytes().prop_map(Change::Put),
        bytes().prop_map(Change::Share),
        vec(bytes(), 0..3).prop_map(Change::Append),
        length().prop_map(Change::Advance),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_wire_gives_the_bytes_that_it_took_in_order(changes in vec(change(), 0..16)) {
        let (mut wire, mut expected) = (Wire::default(), Vec::new());
        for change in changes {
            match change {
                Change::Put(bytes) => {
                    expected.extend_from_slice(&bytes);
                    wire.put(&bytes);
                }
                Change::Share(bytes) => {
                    expected.extend_from_slice(&bytes);
                    wire.share(bytes);
                }
                Change::Append(pieces) => {
                    expected.extend_from_slice(&pieces.concat());
                    let mut other = Wire::default();
                    pieces.into_iter().for_each(|piece| other.share(piece));
                    wire.append(other);
                }
                Change::Advance(count) => wire.advance(expected.drain(..count.min(expected.len())).len()),
            }
            let mut slices = [IoSlice::new(&[]); 64];
            let count = wire.chunks_vectored(&mut slices);
            prop_assert!(slices[..count].iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat() == expected);
            prop_assert!(expected.starts_with(wire.chunk()) && wire.chunk().is_empty() == expected.is_empty());
            prop_assert_eq!(wire.len(), expected.len());
        }
        prop_assert!(wire.into_bytes() == expected);
    }
}
