//! Which node serves which slot.

use std::rc::Rc;

use crate::format::SLOTS;
use crate::net::Address;
use crate::resp::frame;
use crate::upstream::Target;

pub(super) type Node = Rc<Target>;

pub struct Map {
    /// Never empty. In the order of their first slots.
    pub(super) primaries: Vec<Node>,
    pub(super) replicas: Vec<Node>,
    /// For each slot, a place in `primaries`, or one past them.
    owners: Vec<u16>,
    /// Changes when a slot gets another owner.
    pub(super) fingerprint: u32,
}

impl Map {
    /// From the reply that `asked` gave to CLUSTER SLOTS.
    pub(super) fn parse(reply: &[u8], asked: &Address, node: impl Fn(Address) -> Node) -> Option<Self> {
        let mut ranges = Vec::new();
        for range in frame::elements(reply) {
            let mut fields = frame::elements(range);
            let mut slot = || usize::try_from(frame::integer(fields.next()?)?).ok();
            let (first, last) = (slot()?, slot()?);
            let nodes: Option<Vec<Node>> = fields.map(|it| address_in(it, asked).map(&node)).collect();
            ranges.push((first, last, nodes?));
        }
        ranges.sort_by_key(|(first, ..)| *first);
        let (mut primaries, mut replicas, mut owners) = (Vec::new(), Vec::new(), vec![u16::MAX; SLOTS.into()]);
        let mut fingerprint = crc32fast::Hasher::new();
        for (first, last, nodes) in ranges {
            let (primary, others) = nodes.split_first()?;
            owners.get_mut(first..=last)?.fill(place_in(&mut primaries, primary) as u16);
            others.iter().for_each(|replica| _ = place_in(&mut replicas, replica));
            fingerprint.update(format!("{first}-{last} {},", primary.address()).as_bytes());
        }
        (!primaries.is_empty()).then(|| Self { primaries, replicas, owners, fingerprint: fingerprint.finalize() })
    }

    #[inline]
    pub(super) fn owner(&self, slot: u16) -> Option<&Node> {
        self.primaries.get(self.place_of(slot))
    }

    /// That of the slot's owner in `primaries`, or their number if it has none.
    #[inline]
    pub(super) fn place_of(&self, slot: u16) -> usize {
        self.owners.get(usize::from(slot)).map_or(usize::MAX, |&place| place.into()).min(self.primaries.len())
    }

    pub(super) fn is_primary(&self, node: &Node) -> bool {
        self.primaries.iter().any(|primary| Rc::ptr_eq(primary, node))
    }

    pub(super) fn has_primaries_of(&self, other: &Self) -> bool {
        self.primaries.len() == other.primaries.len() && other.primaries.iter().all(|node| self.is_primary(node))
    }

    /// Each primary's address and slots.
    pub fn shards(&self) -> Vec<(&Address, Vec<u16>)> {
        let mut shards: Vec<_> = self.primaries.iter().map(|node| (node.address(), Vec::new())).collect();
        for (slot, &owner) in (0..).zip(&self.owners) {
            shards.get_mut(usize::from(owner)).into_iter().for_each(|(_, slots)| slots.push(slot));
        }
        shards
    }
}

fn place_in(nodes: &mut Vec<Node>, node: &Node) -> usize {
    nodes.iter().position(|known| Rc::ptr_eq(known, node)).unwrap_or_else(|| {
        nodes.push(node.clone());
        nodes.len() - 1
    })
}

fn address_in(entry: &[u8], asked: &Address) -> Option<Address> {
    let mut fields = frame::elements(entry);
    let host = str::from_utf8(frame::bulk(fields.next()?).unwrap_or_default()).ok()?;
    Some(endpoint(host, frame::integer(fields.next()?)?.try_into().ok()?, asked))
}

/// A node that names no host means the one at which it was reached.
pub(super) fn endpoint(host: &str, port: u16, asked: &Address) -> Address {
    match (host, asked) {
        ("" | "?", Address::Tcp { host, .. }) => Address::Tcp { host: host.clone(), port },
        ("" | "?", Address::Unix(_)) => asked.clone(),
        _ => Address::Tcp { host: host.to_owned(), port },
    }
}
