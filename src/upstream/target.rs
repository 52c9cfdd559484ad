//! Where links lead: to one address, to the primary that Sentinels name, or to a cluster.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::time::Instant;

use tokio::task::AbortHandle;

use super::link::State;
use super::sentinel::Sentinels;
use super::{Cluster, Failure, Login};
use crate::net::{Address, Connector, Reader, Writer};
use crate::settings::Upstream;

pub struct Target {
    pub(super) connector: Connector,
    /// Links that could not be opened, or were lost, while requests waited on them.
    pub(super) failures: Rc<Cell<u64>>,
    /// Set once the address has proved to be a node of one.
    pub(super) cluster: OnceCell<Rc<Cluster>>,
    pub(super) is_node: bool,
    /// Of a cluster's node: since when it is no primary any more.
    pub(super) deposed_at: Cell<Option<Instant>>,
    /// How often its links have been given up for new ones.
    pub(super) renewals: Cell<u64>,
    sentinels: Option<Sentinels>,
    links: RefCell<Vec<(Weak<RefCell<State>>, AbortHandle)>>,
}

impl Target {
    pub fn new(settings: &Upstream, connector: Connector) -> Rc<Self> {
        let login = settings.sentinel_credentials().map(Login::from);
        let sentinels = settings.url.sentinels.clone().map(|group| Sentinels::new(group, login));
        Rc::new(Self { sentinels, ..Self::fixed(connector) })
    }

    pub(super) fn fixed(connector: Connector) -> Self {
        let (failures, cluster, deposed_at, renewals, links) = Default::default();
        Self { connector, failures, cluster, is_node: false, deposed_at, renewals, sentinels: None, links }
    }

    /// A node of the same cluster.
    pub(super) fn beside(&self, address: Address) -> Self {
        Self { failures: self.failures.clone(), is_node: true, ..Self::fixed(self.connector.to(address)) }
    }

    pub(super) fn address(&self) -> &Address {
        self.connector.address()
    }

    /// Itself, or in a cluster, one node.
    pub(super) fn any_server(self: &Rc<Self>) -> Rc<Self> {
        self.cluster.get().map_or_else(|| self.clone(), |cluster| cluster.home())
    }

    pub(super) fn sentinels(&self) -> Option<&Sentinels> {
        self.sentinels.as_ref()
    }

    pub(super) async fn connect(self: &Rc<Self>) -> io::Result<(Reader, Writer)> {
        match &self.sentinels {
            Some(sentinels) => self.connector.to(sentinels.primary(self).await?).connect().await,
            None => self.connector.connect().await,
        }
    }

    pub(super) fn enlist(&self, link: &Rc<RefCell<State>>, driver: AbortHandle) {
        let mut links = self.links.borrow_mut();
        if links.len() == links.capacity() {
            links.retain(|(_, driver)| !driver.is_finished());
        }
        links.push((Rc::downgrade(link), driver));
    }

    /// Closes every link at once: a deposed primary would go on acknowledging writes that are then lost.
    pub(super) fn cut_links(&self) {
        for (link, driver) in self.links.take() {
            driver.abort();
            if let Some(link) = link.upgrade().filter(|link| link.borrow().failure.is_none()) {
                link.borrow_mut().fail(Failure::OutcomeUnknown, self);
            }
        }
    }
}
