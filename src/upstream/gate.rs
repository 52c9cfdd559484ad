//! Lets Redis itself judge each client, without a connection for each.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;

use super::{Identity, Link, Login};
use crate::net::Connector;
use crate::resp::{Wire, frame};

/// One connection that RESET makes new again for every question. A shared link would not do: it stays authenticated
/// when the password changes.
pub struct Gate {
    connector: Rc<Connector>,
    link: RefCell<Option<Rc<Link>>>,
    /// Some managed servers have no RESET; there every question takes a new connection.
    resets: Cell<bool>,
}

impl Gate {
    pub fn new(connector: Rc<Connector>) -> Self {
        Self { connector, link: RefCell::default(), resets: Cell::new(true) }
    }

    /// What a new connection is answered to `request`, after it has logged in.
    pub async fn ask(&self, login: Option<&Login>, request: &[Bytes]) -> Bytes {
        // Before AUTH, Redis closes a connection for a large request, and others may be waiting on this one.
        let is_large = request.len() > 10 || request.iter().any(|arg| arg.len() > 16384);
        loop {
            let resets = self.resets.get() && !is_large;
            let link = self.link(resets);
            let replies = link.request(usize::from(resets) + usize::from(login.is_some()) + 1, |wire: &mut Wire| {
                if resets {
                    wire.command(&[b"RESET"]);
                }
                if let Some(login) = login {
                    login.authenticate(wire);
                }
                wire.shared_command(request);
            });
            if resets && let Err(error) = replies.checked().await {
                if !frame::contains(&error, b"unknown command") && !error.starts_with(b"-NO") {
                    return error;
                }
                self.resets.set(false);
                self.link.take();
                continue;
            }
            if login.is_some()
                && let Err(error) = replies.checked().await
            {
                return error;
            }
            return replies.next().await;
        }
    }

    fn link(&self, reuse: bool) -> Rc<Link> {
        let open = || Link::open(&self.connector, &Identity::default());
        if !reuse {
            return open();
        }
        let kept = self.link.take().filter(|link| !link.is_dead());
        self.link.borrow_mut().insert(kept.unwrap_or_else(open)).clone()
    }
}
