//! Where links lead: to one address, or to the primary that Sentinels name.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};

use tokio::task::AbortHandle;

use super::link::State;
use super::sentinel::Sentinels;
use super::{Failure, Login};
use crate::net::{Connector, Reader, Writer};
use crate::settings::Upstream;

pub struct Target {
    pub(super) connector: Connector,
    /// Links that could not be opened, or were lost, while requests waited on them.
    pub(super) failures: Rc<Cell<u64>>,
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
        Self { connector, failures: Rc::default(), sentinels: None, links: RefCell::default() }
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
