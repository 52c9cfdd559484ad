//! Lets Redis itself judge each client, without a connection for each.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{Identity, Link, Login, Target};
use crate::resp::{Wire, frame};

const MOST_LINKS: usize = 16;

/// A few connections that RESET makes new again for every question. A shared link would not do: it stays authenticated
/// when the password changes.
///
/// Each carries one question at a time. Before AUTH, Redis closes a connection for a large request, or for a kilobyte
/// of replies that it has not yet sent.
pub struct Gate {
    target: Rc<Target>,
    idle: RefCell<Vec<Rc<Link>>>,
    turns: Semaphore,
    /// Some managed servers have no RESET; there every question takes a new connection.
    resets: Cell<bool>,
}

impl Gate {
    pub fn new(target: Rc<Target>) -> Self {
        Self { target, idle: RefCell::default(), turns: Semaphore::new(MOST_LINKS), resets: Cell::new(true) }
    }

    /// What a new connection is answered to `request`, after it has logged in.
    pub async fn ask(&self, login: Option<&Login>, request: &[Bytes]) -> Bytes {
        let _turn = self.turns.acquire().await;
        loop {
            let used = std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(|link| !link.is_dead());
            // RESET is awaited, because Redis 8 does not answer a wrong password while it has other replies to send.
            if let Some(link) = &used
                && let reply = link.call(&[b"RESET"]).await
                && frame::is_error(&reply)
                // Redis 6.2 says this if there was nothing to reset.
                && !reply.starts_with(b"-NOAUTH")
            {
                if frame::contains(&reply, b"unknown command") || reply.starts_with(b"-NOPERM") {
                    self.resets.set(false);
                }
                continue;
            }
            let link = used.unwrap_or_else(|| Link::open(&self.target.any_server(), &Identity::default()));
            let replies = link.request(usize::from(login.is_some()) + 1, |wire: &mut Wire| {
                if let Some(login) = login {
                    login.authenticate(wire);
                }
                wire.shared_command(request);
            });
            let refusal = if login.is_some() { replies.checked().await.err() } else { None };
            let reply = replies.next().await;
            if self.resets.get() && !reply.starts_with(b"-ERR Protocol error") {
                self.idle.borrow_mut().push(link);
            }
            return refusal.unwrap_or(reply);
        }
    }

    /// Closes the links that a burst of new clients has left.
    pub fn trim(&self) {
        self.idle.borrow_mut().truncate(1);
    }
}
