//! The links that clients of one identity share, and the spare ones that they borrow.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::cluster::{self, Shards};
use super::{Cluster, Identity, Link, Login, Target};
use crate::settings::Upstream;

/// More links than this to a Redis that is not answering would help no one.
const MOST_SHARED: usize = 4;
/// Redis takes about one chunk from each link in a turn of its loop, so a few links cost it less than one.
const UPLOADS_A_LINK: usize = 3;
/// Values that are read over one link end one after another, so each is passed on while Redis sends the next.
const DOWNLOADS_A_LINK: usize = 16;
const MOST_SPARE: usize = 64;

/// Large requests and chunks share no queue with small commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Small,
    Bulk,
}

pub struct Pool {
    target: Rc<Target>,
    lanes: RefCell<HashMap<Identity, Rc<Lanes>>>,
}

impl Pool {
    pub fn new(target: Rc<Target>) -> Self {
        Self { target, lanes: RefCell::default() }
    }

    /// Links that could not be opened, or were lost, while requests waited on them.
    pub fn failures(&self) -> u64 {
        self.target.failures.get()
    }

    #[inline]
    pub fn cluster(&self) -> Option<&Rc<Cluster>> {
        self.target.cluster.get()
    }

    /// Later links lead to the whole cluster of which the upstream is a node. `login` is for reading its map.
    pub fn enter_cluster(&self, login: Option<Login>) {
        if self.cluster().is_none() {
            _ = self.target.cluster.set(Cluster::start(self.target.beside(self.target.address().clone()), login));
            self.renew();
        }
    }

    /// From now on, the Sentinels and a cluster's map are asked with these credentials.
    pub fn renew_logins(&self, settings: &Upstream) {
        self.cluster().inspect(|cluster| cluster.renew_login(settings.credentials().map(Login::from)));
        self.target.sentinels().inspect(|it| it.renew_login(settings.sentinel_credentials().map(Login::from)));
    }

    pub fn lanes(&self, identity: &Identity) -> Rc<Lanes> {
        if let Some(lanes) = self.lanes.borrow().get(identity) {
            return lanes.clone();
        }
        let lanes = Rc::new(Lanes::new(self.target.clone(), identity.clone()));
        self.lanes.borrow_mut().insert(lanes.identity.clone(), lanes.clone());
        lanes
    }

    /// Has later requests take new links, for which the name is resolved again.
    pub fn renew(&self) {
        self.target.renewals.update(|count| count + 1);
        for lanes in self.lanes.borrow().values() {
            lanes.shared.iter().chain([&lanes.spare]).for_each(|links| drop(links.take()));
        }
    }

    /// Closes the links of identities that nobody has, and most that are idle.
    pub fn trim(&self) {
        self.lanes.borrow_mut().retain(|_, lanes| {
            lanes.trim();
            Rc::strong_count(lanes) > 1
        });
    }
}

pub struct Lanes {
    pub identity: Identity,
    pub(super) target: Rc<Target>,
    pub(super) shards: Rc<Shards>,
    shared: [RefCell<Vec<Rc<Link>>>; 2],
    spare: RefCell<Vec<Rc<Link>>>,
}

impl Lanes {
    pub(super) fn new(target: Rc<Target>, identity: Identity) -> Self {
        let shards = Rc::new(Shards::new(identity.clone()));
        Self { identity, target, shards, shared: Default::default(), spare: RefCell::default() }
    }

    /// Returns whether any link is left.
    pub(super) fn trim(&self) -> bool {
        // While a script runs, no new link can be opened to a database other than 0.
        self.spare.borrow_mut().truncate(1);
        for links in &self.shared {
            let mut first = true;
            links.borrow_mut().retain(|link| std::mem::take(&mut first) || link.load() > 0);
        }
        self.shards.trim();
        self.shared.iter().chain([&self.spare]).any(|links| links.borrow().iter().any(|link| !link.is_dead()))
    }

    /// The first link that is not held up: the more clients share a write, the less it costs Redis.
    #[inline]
    pub fn shared(&self, lane: Lane) -> Rc<Link> {
        // There, it is the links to the nodes that are shared, so that a slot which moves holds up only its own clients.
        if let Some(cluster) = self.target.cluster.get() {
            return cluster::open(cluster, &self.shards, Some(lane));
        }
        let mut links = self.shared[lane as usize].borrow_mut();
        links.retain(|link| !link.is_dead());
        let room = |link: &Link| if link.has_upload() { UPLOADS_A_LINK } else { DOWNLOADS_A_LINK };
        let is_crowded = |link: &Link| lane == Lane::Bulk && link.load() >= room(link);
        if let Some(link) = links.iter().find(|link| !link.has_script() && !link.is_held_up() && !is_crowded(link)) {
            return link.clone();
        }
        match links.iter().min_by_key(|link| link.load()) {
            Some(link) if links.len() >= MOST_SHARED => link.clone(),
            _ => links.push_mut(Link::open(&self.target, &self.identity)).clone(),
        }
    }

    /// For a client that has had all its replies on `former`. A link to a cluster is worth keeping: it is a task.
    #[inline]
    pub fn shared_after(&self, former: Option<Rc<Link>>, lane: Lane) -> Rc<Link> {
        let is_alike = |(shards, its_lane): &(Rc<Shards>, Lane)| Rc::ptr_eq(shards, &self.shards) && *its_lane == lane;
        let former = former.filter(|link| link.0.borrow().shares.as_ref().is_some_and(is_alike) && !link.is_dead());
        former.inspect(|link| link.0.borrow_mut().has_script = false).unwrap_or_else(|| self.shared(lane))
    }

    /// For a client's script. Redis sends nothing on a link while its script runs, not even replies that are ready, so
    /// it takes a link that has scripts already, or one that nobody waits on.
    pub fn shared_for_script(&self) -> Rc<Link> {
        if self.target.cluster.get().is_some() {
            return self.shared(Lane::Small);
        }
        let mut links = self.shared[Lane::Small as usize].borrow_mut();
        links.retain(|link| !link.is_dead());
        let with_scripts = links.iter().find(|link| link.has_script() && !link.is_held_up());
        match with_scripts.or_else(|| links.iter().min_by_key(|link| link.load())) {
            Some(link) if with_scripts.is_some() || link.load() == 0 || links.len() >= MOST_SHARED => link.clone(),
            _ => links.push_mut(Link::open(&self.target, &self.identity)).clone(),
        }
    }

    /// A link for one client alone.
    pub fn borrow(&self) -> Rc<Link> {
        let spare = std::iter::from_fn(|| self.spare.borrow_mut().pop()).find(|link| !link.is_dead());
        let link = spare.unwrap_or_else(|| match self.target.cluster.get() {
            Some(cluster) => cluster::open(cluster, &self.shards, None),
            None => Link::open(&self.target, &self.identity),
        });
        link.0.borrow_mut().renewals = self.target.renewals.get();
        link
    }

    /// Takes back a borrowed link that has no state and awaits no reply.
    pub fn give_back(&self, link: Rc<Link>) {
        link.dedicate(None);
        let mut spare = self.spare.borrow_mut();
        // One that was out during a failover leads to the old primary.
        if spare.len() < MOST_SPARE && link.0.borrow().renewals == self.target.renewals.get() {
            spare.push(link);
        }
    }
}
