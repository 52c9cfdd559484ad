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
    tasks: RefCell<HashMap<u64, Rc<Task>>>,
    arrivals: Cell<u64>,
    /// Bytes of requests and replies in memory.
    buffered: Cell<usize>,
    draining: Cell<bool>,
    departure: Notify,
}

struct Task {
    waker: Waker,
    buffered: Cell<usize>,
    is_dismissed: Cell<bool>,
}

/// A client's place among them, given up when dropped.
pub(super) struct Seat<'a> {
    clients: &'a Clients,
    number: u64,
    task: Rc<Task>,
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

    pub(super) fn seat(&self, waker: Waker) -> Seat<'_> {
        let number = self.arrivals.replace(self.arrivals.get() + 1);
        let task = Rc::new(Task { waker, buffered: Cell::new(0), is_dismissed: Cell::new(false) });
        self.tasks.borrow_mut().insert(number, task.clone());
        Seat { clients: self, number, task }
    }

    /// Has those closed that hold the most, until the others hold no more than `limit`.
    pub(super) fn shrink_to(&self, limit: usize) {
        let tasks = self.tasks.borrow();
        while self.buffered() > limit
            && let Some(largest) = tasks.values().max_by_key(|task| task.buffered.get())
        {
            self.buffered.update(|total| total - largest.buffered.take());
            largest.is_dismissed.set(true);
            largest.waker.wake_by_ref();
        }
    }

    /// Has each client closed as soon as it has nothing in flight.
    pub(super) async fn drain(&self) {
        self.draining.set(true);
        self.tasks.borrow().values().for_each(|task| task.waker.wake_by_ref());
        while self.count() > 0 {
            self.departure.notified().await;
        }
    }
}

impl Seat<'_> {
    /// Records what this client holds in memory. Returns whether that has grown.
    #[inline]
    pub fn holds(&mut self, bytes: usize) -> bool {
        let former = self.task.buffered.replace(bytes);
        self.clients.buffered.update(|total| total - former + bytes);
        former < bytes
    }

    #[inline]
    pub fn is_dismissed(&self) -> bool {
        self.task.is_dismissed.get()
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.holds(0);
        self.clients.tasks.borrow_mut().remove(&self.number);
        self.clients.departure.notify_one();
    }
}
