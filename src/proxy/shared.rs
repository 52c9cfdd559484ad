//! What all clients of one proxy share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use foldhash::HashMap;
use tokio::sync::Notify;

use super::rights::KnownRights;
use crate::command::Lookup;
use crate::net::Connector;
use crate::settings::Settings;
use crate::store::Store;
use crate::upstream::{Gate, Pool, Target};
use crate::watch::Watch;

pub struct Proxy {
    pub store: Rc<Store>,
    pub clients: Clients,
    pub watch: Watch,
    pub(super) gate: Gate,
    pub(super) commands: Lookup,
    /// Those that not every server has, and this one does.
    pub(super) recent_commands: RefCell<Vec<&'static str>>,
    pub(super) rights: KnownRights,
}

impl Proxy {
    pub fn new(settings: Settings, connector: Connector) -> Rc<Self> {
        let target = Target::new(&settings.upstream, connector);
        let store = Store::new(settings, Pool::new(target.clone()));
        Rc::new(Self {
            watch: Watch::new(store.clone()),
            store,
            clients: Clients::default(),
            gate: Gate::new(target),
            commands: Lookup::default(),
            recent_commands: RefCell::default(),
            rights: KnownRights::default(),
        })
    }
}

#[derive(Default)]
pub struct Clients {
    tasks: RefCell<HashMap<u64, Waker>>,
    arrivals: Cell<u64>,
    /// Bytes of requests and replies in memory.
    buffered: Cell<usize>,
    draining: Cell<bool>,
    departure: Notify,
}

/// A client's place among them, given up when dropped.
pub(super) struct Seat<'a> {
    clients: &'a Clients,
    number: u64,
    buffered: usize,
}

impl Clients {
    pub fn count(&self) -> usize {
        self.tasks.borrow().len()
    }

    pub fn buffered(&self) -> usize {
        self.buffered.get()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.get()
    }

    pub(super) fn seat(&self, task: Waker) -> Seat<'_> {
        let number = self.arrivals.replace(self.arrivals.get() + 1);
        self.tasks.borrow_mut().insert(number, task);
        Seat { clients: self, number, buffered: 0 }
    }

    /// Has each client closed as soon as it has nothing in flight.
    pub(super) async fn drain(&self) {
        self.draining.set(true);
        self.tasks.borrow().values().for_each(Waker::wake_by_ref);
        while self.count() > 0 {
            self.departure.notified().await;
        }
    }
}

impl Seat<'_> {
    /// Records what this client holds in memory. Returns whether that has grown.
    #[inline]
    pub fn holds(&mut self, bytes: usize) -> bool {
        self.clients.buffered.set(self.clients.buffered.get() - self.buffered + bytes);
        std::mem::replace(&mut self.buffered, bytes) < bytes
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.holds(0);
        self.clients.tasks.borrow_mut().remove(&self.number);
        self.clients.departure.notify_one();
    }
}
