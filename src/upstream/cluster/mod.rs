//! Makes a Redis Cluster look like one server below [`Link`].
//!
//! There, a link is no connection but a task (`router`) that reads its requests, sends each to the right nodes over
//! ordinary links, follows redirects, and gives back one reply for each request, in order. A request is sent again
//! only if a node has said that it did not run it.
//!
//! `route` decides where a request goes. `batch`, `transaction`, `everywhere` and `scan` send it, and `journey` follows
//! it. `own`, `channels` and `tracking` keep a client's state on the nodes, and `news` passes on what that brings.

mod batch;
mod census;
mod channels;
mod everywhere;
mod journey;
mod line;
mod map;
mod merge;
mod news;
mod own;
mod replicas;
mod route;
mod router;
mod scan;
mod tracking;
mod transaction;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

pub use self::map::Map;
use self::map::Node;
use self::route::{Aim, Reach};
pub(super) use self::router::open;
use self::tracking::Receivers;
use super::{Identity, Lane, Lanes, Login, Target};
use crate::command::Lookup;
use crate::net::Address;

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Requests that fail share one look at the map in this time.
const FRESH: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(1);
/// A former primary that is well has answered all that it was asked by then.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct Cluster {
    seed: Node,
    own: RefCell<Shards>,
    commands: Lookup,
    nodes: RefCell<HashMap<String, Node>>,
    /// Or why there is none yet.
    map: RefCell<Result<Rc<Map>, String>>,
    home: RefCell<Node>,
    refreshed: Mutex<Option<Instant>>,
    receivers: Receivers,
    /// The slots that were moving when the primaries last changed, and still are. A replica that takes over knows
    /// nothing of the move, and would let a script see half of a slot's keys as all.
    stranded: RefCell<Vec<u16>>,
}

/// One identity's lanes to each node.
pub(super) struct Shards {
    identity: Identity,
    lanes: RefCell<Vec<Rc<Lanes>>>,
}

impl Shards {
    pub fn new(identity: Identity) -> Self {
        Self { identity, lanes: RefCell::default() }
    }

    fn at(&self, node: &Node) -> Rc<Lanes> {
        let mut all = self.lanes.borrow_mut();
        let known = all.iter().find(|lanes| Rc::ptr_eq(&lanes.target, node)).cloned();
        known.unwrap_or_else(|| all.push_mut(Rc::new(Lanes::new(node.clone(), self.identity.clone()))).clone())
    }

    pub fn trim(&self) {
        self.lanes.borrow_mut().retain(|lanes| lanes.trim());
    }
}

impl Cluster {
    /// `login` must be allowed CLUSTER SLOTS and CLUSTER NODES.
    pub(super) fn start(seed: Target, login: Option<Login>) -> Rc<Self> {
        let seed = Rc::new(seed);
        let cluster = Rc::new(Self {
            home: RefCell::new(seed.clone()),
            seed,
            own: Shards::new(Identity { login, ..Identity::default() }).into(),
            commands: Lookup::default(),
            nodes: RefCell::default(),
            map: RefCell::new(Err(String::new())),
            refreshed: Mutex::default(),
            receivers: Receivers::default(),
            stranded: RefCell::default(),
        });
        spawn_local(cluster.clone().keep_up());
        cluster
    }

    pub(super) fn renew_login(&self, login: Option<Login>) {
        self.own.replace(Shards::new(Identity { login, ..Identity::default() }));
    }

    /// The error says why no node has given one.
    pub async fn map(&self) -> Result<Rc<Map>, String> {
        if self.map.borrow().is_err() {
            self.refresh().await;
        }
        self.map.borrow().clone()
    }

    pub fn known_map(&self) -> Option<Rc<Map>> {
        self.map.borrow().as_ref().ok().cloned()
    }

    /// morsel's own lanes to each primary alone, for what a link to the cluster would merge.
    pub fn primaries(&self) -> Vec<(Address, Rc<Lanes>)> {
        let reach = |node: &Node| (node.address().clone(), self.own.borrow().at(node));
        self.known_map().map_or_default(|map| map.primaries.iter().map(reach).collect())
    }

    /// Links to the slot's node itself. They follow no redirect, and so need not hold a request whole.
    pub fn direct_lanes(&self, lanes: &Lanes, slot: u16) -> Rc<Lanes> {
        lanes.shards.at(&self.owner(slot).unwrap_or_else(|| self.home()))
    }

    fn owner(&self, slot: u16) -> Option<Node> {
        self.known_map()?.owner(slot).cloned()
    }

    /// Where requests without keys go: the first primary that answers.
    pub(super) fn home(&self) -> Node {
        self.home.borrow().clone()
    }

    fn node(&self, address: Address) -> Node {
        let mut nodes = self.nodes.borrow_mut();
        nodes.entry(address.to_string()).or_insert_with(|| Rc::new(self.seed.beside(address))).clone()
    }

    async fn keep_up(self: Rc<Self>) {
        loop {
            self.refresh().await;
            self.release_stranded().await;
            sleep(LOOK_AGAIN).await;
            self.own.borrow().trim();
            self.receivers.trim();
            self.nodes.borrow_mut().retain(|_, node| Rc::strong_count(node) > 1);
        }
    }

    /// Whether a request must wait although its node would run it.
    #[inline]
    fn holds_back(&self, aim: Aim) -> bool {
        aim.reach == Reach::WholeSlot && self.stranded.borrow().contains(&aim.slot)
    }

    async fn release_stranded(&self) {
        if !self.stranded.borrow().is_empty() {
            let _turn = self.refreshed.lock().await;
            let awaited = self.census().await.awaited;
            self.stranded.borrow_mut().retain(|slot| awaited.contains(slot));
        }
    }

    async fn refresh(&self) {
        self.refresh_if_older(FRESH).await;
    }

    /// Asks nodes until two have answered: the first becomes home, and the other is picked at random, since a node
    /// that is cut off from the rest knows nothing of its successor.
    async fn refresh_if_older(&self, age: Duration) {
        let mut refreshed = self.refreshed.lock().await;
        if refreshed.is_some_and(|at| at.elapsed() < age) {
            return;
        }
        let known = self.known_map();
        let mut answered = None;
        for node in known.iter().flat_map(|map| map.primaries.iter().chain(&map.replicas)).chain([&self.seed]) {
            match self.ask(node).await {
                Ok(map) => answered = Some((node.clone(), map)),
                Err(reason) if known.is_none() => drop(self.map.replace(Err(reason))),
                Err(_) => {}
            }
            if answered.is_some() {
                break;
            }
        }
        if let Some((node, map)) = answered {
            let is_primary = |it: &&Node| Rc::ptr_eq(it, &node);
            self.home.replace(map.primaries.iter().find(is_primary).unwrap_or(&map.primaries[0]).clone());
            let other = map.primaries[rand::random_range(0..map.primaries.len())].clone();
            let second = if Rc::ptr_eq(&other, &node) { None } else { self.ask(&other).await.ok() };
            self.adopt(second.unwrap_or(map)).await;
        }
        *refreshed = Some(Instant::now());
    }

    /// After MOVED. Its address is not taken on trust, since a script can return any error that it likes.
    async fn learn_from(&self, node: &Node, slot: u16) -> Result<(), String> {
        let _turn = self.refreshed.lock().await;
        if self.owner(slot).is_none_or(|owner| Rc::ptr_eq(&owner, node)) {
            self.adopt(self.ask(node).await?).await;
        }
        Ok(())
    }

    async fn question(&self, node: &Node, subcommand: &str) -> Result<Bytes, String> {
        let link = self.own.borrow().at(node).shared(Lane::Small);
        let patience = if self.map.borrow().is_ok() { PATIENCE } else { PATIENCE * 10 };
        let replies = link.request(1, |wire| wire.command(&[b"CLUSTER", subcommand.as_bytes()]));
        let reply = timeout(patience, replies.checked()).await;
        let reply = reply.map_err(|_| format!("CLUSTER {subcommand} was not answered"))?;
        reply.map_err(|error| format!("CLUSTER {subcommand} failed: {}", super::cause_in(&error)))
    }

    async fn ask(&self, node: &Node) -> Result<Map, String> {
        let reply = self.question(node, "SLOTS").await?;
        Map::parse(&reply, node.address(), |address| self.node(address))
            .ok_or_else(|| "the cluster has no slots assigned".to_owned())
    }

    async fn adopt(&self, map: Map) {
        let (map, former) = (Rc::new(map), self.known_map());
        if former.as_ref().is_none_or(|former| !former.has_primaries_of(&map)) {
            let awaited = self.census_of(&map.primaries).await.awaited;
            self.stranded.replace(awaited);
            let primaries: Vec<String> = map.primaries.iter().map(|node| node.address().to_string()).collect();
            tracing::info!(primaries = primaries.join(" "), "the cluster's primaries");
        }
        drop(self.map.replace(Ok(map.clone())));
        map.primaries.iter().for_each(|node| node.deposed_at.set(None));
        for node in former.iter().flat_map(|former| &former.primaries).filter(|node| !map.is_primary(node)) {
            let (node, now) = (node.clone(), Instant::now());
            node.deposed_at.set(Some(now));
            // One that is frozen or cut off would never answer.
            spawn_local(async move {
                sleep(LAST_ANSWERS).await;
                if node.deposed_at.get() == Some(now) {
                    node.cut_links();
                }
            });
        }
    }
}
