//! Chunked values in Redis: writing, reading and keeping them alive. It knows nothing of clients.
//!
//! All truth is in Redis, and every change to it is atomic: a script from `lua/`, or a [`Flight`].
//! What a [`Store`] remembers only saves time.

mod catalog;
mod chores;
mod context;
mod dilution;
mod distance;
mod download;
mod epochs;
mod errands;
mod flight;
mod guess;
mod haul;
mod health;
mod hints;
mod ids;
mod keeper;
mod linker;
mod peek;
mod places;
mod readers;
mod rules;
mod scripts;
mod sealing;
mod shim;
mod slices;
mod survey;
mod thaw;
mod unseal;
mod upload;
pub mod wrap;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use bytes::Bytes;
use foldhash::HashMap;

pub use self::catalog::Catalog;
pub use self::chores::Chores;
pub use self::download::{DAMAGED, Download, Miss, Snapshot};
pub use self::epochs::{Epoch, Epochs};
pub use self::flight::Flight;
pub use self::health::{Eviction, Fitness, Health, is_denial};
pub use self::hints::{Hints, Written};
pub use self::keeper::Keeper;
pub use self::readers::Loss;
pub use self::rules::Rules;
pub use self::scripts::{Entry, Manner, Script, Sha};
pub use self::slices::{Likeness, Members, Source};
pub use self::survey::Detail;
pub use self::thaw::THAW_AHEAD;
pub use self::unseal::Sealed;
pub use self::upload::{Upload, fill_chunks};
use self::{
    context::{Context, Placement},
    scripts::Scripts,
};
use crate::format::{self, Id, Manifest, Namespace, Place, Seal, Tag};
use crate::resp::Wire;
use crate::settings::Settings;
use crate::upstream::{Identity, Lane, Lanes, Login, Pool};

/// Up to this many bytes of a value, a little over 1 MiB, move in one piece: that takes Redis well under a millisecond.
/// More are streamed.
pub const ONE_FLIGHT: usize = (1 << 20) + (64 << 10);
/// The chunk size for a value that is split only because it looks like a manifest.
const SMALLEST_CHUNK_SIZE: usize = 64;

pub struct Store {
    /// As they were at the start. [`current`](Self::current) has those that can be reloaded.
    pub settings: Settings,
    pub namespace: Namespace,
    pub pool: Pool,
    pub hints: Hints,
    pub epochs: Epochs,
    pub chores: Chores,
    pub catalog: Catalog,
    pub rules: Rules,
    pub health: Cell<Health>,
    current: RefCell<(Rc<Settings>, Context)>,
    counted: tokio::sync::Mutex<Option<survey::Counted>>,
    scripts: Scripts,
    dilutions: dilution::Dilutions,
    distance: distance::Distance,
    hauls: haul::Hauls,
    ids: ids::Ids,
    workers: sealing::Workers,
    unsealing: RefCell<HashMap<Id, Weak<tokio::sync::Mutex<()>>>>,
    gathering: slices::Gathering,
    own_lanes: RefCell<HashMap<u32, Rc<Lanes>>>,
    leases: RefCell<HashMap<(u32, Id), Weak<Keeper>>>,
}

impl Store {
    pub fn new(settings: Settings, pool: Pool) -> Rc<Self> {
        let namespace = Namespace::new(&settings.storage.prefix);
        Rc::new(Self {
            current: RefCell::new((Rc::new(settings.clone()), Context::new(&settings, &namespace))),
            settings,
            namespace,
            pool,
            hints: Hints::default(),
            epochs: Epochs::default(),
            chores: Chores::default(),
            catalog: Catalog::default(),
            rules: Rules::default(),
            health: Cell::default(),
            counted: Default::default(),
            scripts: Scripts::default(),
            dilutions: Default::default(),
            distance: Default::default(),
            hauls: haul::Hauls::new(),
            ids: ids::Ids::new(),
            workers: Default::default(),
            unsealing: RefCell::default(),
            gathering: Default::default(),
            own_lanes: RefCell::default(),
            leases: RefCell::default(),
        })
    }

    #[inline]
    pub fn current(&self) -> Rc<Settings> {
        self.current.borrow().0.clone()
    }

    /// Takes new rules, limits, credentials and the like. Where Redis is and what the prefix is stay as they were.
    pub fn reload(&self, settings: Settings) {
        let (context, former_login) = (Context::new(&settings, &self.namespace), self.own_login());
        self.pool.renew_logins(&settings.upstream);
        self.current.replace((Rc::new(settings), context));
        if self.own_login() != former_login {
            self.own_lanes.take();
            self.doubt_fitness();
        }
    }

    fn own_login(&self) -> Option<Login> {
        self.current().upstream.credentials().map(Login::from)
    }

    /// No value of at most this length is split, unless it looks like a manifest.
    #[inline]
    pub fn smallest_chunk_size(&self) -> usize {
        self.current.borrow().1.smallest
    }

    /// The length above which a value written to `key` is split. Without a janitor none is: its chunks would leak.
    pub fn chunk_size_for(&self, key: &[u8]) -> Option<usize> {
        self.current().chunk_size_for(key).filter(|_| self.health.get().fitness != Fitness::Unfit)
    }

    /// For a value that is stored plainly.
    pub fn new_manifest(&self, key: &[u8], length: usize) -> Manifest {
        let stride = format::stride_for(self.chunk_size_for(key).unwrap_or(SMALLEST_CHUNK_SIZE));
        Manifest { id: self.ids.next(), tag: self.tag_of(key), length, stride, seal: Seal::default() }
    }

    /// Links with morsel's own credentials, for its own work only.
    pub fn own(&self, db: u32) -> Rc<Lanes> {
        let identity = || Identity { login: self.own_login(), db, ..Identity::default() };
        self.own_lanes.borrow_mut().entry(db).or_insert_with(|| self.pool.lanes(&identity())).clone()
    }

    pub fn script(&self, entry: Entry) -> Rc<Script> {
        self.scripts.get(entry)
    }

    /// The last argument of every script. `is_guarded` says whether it got [`write_guard`](Self::write_guard).
    pub fn write_context(&self, wire: &mut Wire, place: Place, is_guarded: bool) {
        let placement = match self.cluster() {
            None => Placement::Single,
            Some(_) if is_guarded => Placement::Guarded,
            Some(_) => Placement::Cluster,
        };
        self.current.borrow().1.write(wire, place, placement, self.health.get(), &self.rules.packed());
    }

    /// A call of one of morsel's scripts, with its body.
    pub fn write_call(&self, wire: &mut Wire, place: Place, entry: Entry, args: &[impl AsRef<[u8]>]) {
        self.write_script(wire, place, entry, (true, false), args);
    }

    /// `form` says whether the body goes along, and whether it may only read.
    pub fn write_script(
        &self,
        wire: &mut Wire,
        place: Place,
        entry: Entry,
        form: (bool, bool),
        args: &[impl AsRef<[u8]>],
    ) {
        self.script(entry).write_head(wire, form.0, form.1, self.guards() + args.len() + 2);
        wire.number(self.guards());
        self.write_guard(wire, place.tag);
        args.iter().for_each(|arg| wire.bulk(arg.as_ref()));
        self.write_context(wire, place, true);
    }

    /// [`run_in`](Self::run_in), for a script that concerns no value.
    pub async fn run(&self, lanes: &Lanes, entry: Entry, args: &[&[u8]]) -> Bytes {
        self.run_in(lanes, Tag::HOME, entry, args).await
    }

    /// Runs a script beside the clients' commands, so that it can be sent again with its body.
    pub async fn run_in(&self, lanes: &Lanes, tag: Tag, entry: Entry, args: &[&[u8]]) -> Bytes {
        self.run_as(lanes, tag, entry, false, args).await
    }

    async fn run_as(&self, lanes: &Lanes, tag: Tag, entry: Entry, read_only: bool, args: &[&[u8]]) -> Bytes {
        let (place, link) = (tag.at(lanes.identity.db), lanes.shared(Lane::Small));
        let send = |body| link.request(1, |wire| self.write_script(wire, place, entry, (body, read_only), args));
        let reply = send(false).next().await;
        if reply.starts_with(b"-NOSCRIPT") { send(true).next().await } else { reply }
    }
}
