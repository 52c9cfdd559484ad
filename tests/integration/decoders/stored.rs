//! The manifest, and the length of the string in a DUMP payload.

use morsel::format::{Codec, Id, MANIFEST_LEN, Manifest, Namespace, Seal, Unreadable};
use morsel::plan::Plan;
use morsel::resp::{Request, RequestScanner};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{invariants, seeded};
use crate::support::{Redis, cmd, payload};

fn manifest() -> impl Strategy<Value = Manifest> {
    let size = || 1..=512_usize << 20;
    (any::<u128>(), size(), size()).prop_map(|(id, length, stride)| Manifest {
        id: Id(id),
        tag: morsel::format::Tag::HOME,
        length,
        stride,
        seal: Seal { codec: [None, Some(Codec::Lz4), Some(Codec::Zstd)][id as usize % 3], spread: id % 2 == 1 },
    })
}

fn plan_to_restore(dump: &[u8]) -> Plan {
    let (mut scanner, mut raw) = (RequestScanner::default(), cmd!("RESTORE k 0", dump).encode());
    scanner.scan(&mut raw, invariants::ADMITTED).expect("a request");
    invariants::plan_for(Request { raw: &raw, spans: scanner.spans() })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_manifest_decodes_under_its_own_prefix_only(manifest in manifest()) {
        let (ours, theirs) = (Namespace::new("morsel:"), Namespace::new("other:"));
        prop_assert_eq!(Manifest::decode(&manifest.encode(&ours), &ours), Some(Ok(manifest)));
        prop_assert_eq!(Manifest::decode(&manifest.encode(&ours), &theirs), Some(Err(Unreadable::Prefix)));
    }

    #[test]
    fn a_manifest_with_any_byte_changed_is_an_ordinary_value(
        manifest in manifest(),
        at in 0..MANIFEST_LEN,
        change in 1..=u8::MAX,
    ) {
        let namespace = Namespace::new("morsel:");
        let mut bytes = manifest.encode(&namespace);
        bytes[at] ^= change;
        prop_assert_eq!(Manifest::decode(&bytes, &namespace), None);
    }

    #[test]
    fn a_forged_manifest_decodes_or_is_refused(manifest in manifest(), at in 0..40_usize, byte in select(&[0, 255][..])) {
        let mut fields: [u8; 40] = manifest.encode(&Namespace::new("morsel:"))[8..48].try_into().unwrap();
        fields[at..].fill(byte);
        let forged = invariants::with_valid_check(&fields);
        prop_assert!(morsel::format::is_manifest(&forged));
        invariants::manifest(&forged);
    }

    #[test]
    fn any_dump_payload_gets_a_plan(dump in vec(select(&[0, 0, 1, 0x40, 0x80, 0x81, 0xC3, 0xFF][..]), 0..22)) {
        prop_assert!(matches!(plan_to_restore(&dump), Plan::Forward | Plan::Emulate(_)));
    }
}

#[test]
fn restore_takes_a_script_exactly_for_the_strings_that_may_need_chunks() {
    let redis = Redis::start();
    let mut client = redis.client();
    for len in (0..80).chain([255, 256, 16_383, 16_384, 16_385, 70_000]) {
        // Redis stores these plainly, compressed, and (while short) as a number.
        for value in [payload(1, len), vec![b'a'; len], vec![b'1'; len]] {
            client.ok(cmd!("SET k", value));
            let plan = plan_to_restore(client.call("DUMP k").bytes());
            assert_eq!(plan != Plan::Forward, len > 64 || len == MANIFEST_LEN, "{len} bytes");
        }
    }
    client.call(cmd!("RPUSH list", payload(1, 1000)));
    assert_eq!(plan_to_restore(client.call("DUMP list").bytes()), Plan::Forward);
}
