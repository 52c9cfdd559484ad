//! What follows from a command's success, for the connection or for the proxy.

use super::Replies;
use crate::proxy::expect::Event;
use crate::proxy::session::{Closed, Session};
use crate::resp::frame;
use crate::upstream::{Identity, Piece};

impl Replies<'_> {
    /// The client hears of it only once it has taken effect.
    pub(super) async fn answer_event(&mut self, event: Event, first: Piece) -> Result<(), Closed> {
        let reply = self.whole(first).await?;
        if !frame::is_error(&reply) {
            if matches!(event, Event::Multi | Event::Discarded | Event::Reset) {
                self.queued.clear();
            }
            apply(self.session, event).await;
        }
        self.emit(reply);
        Ok(())
    }
}

pub(in crate::proxy) async fn apply(session: &Session, event: Event) {
    let store = &session.proxy.store;
    match event {
        Event::Greeted { login, protocol } => {
            session.change_identity(|identity| {
                if login.is_some() && login != identity.login {
                    let former = std::mem::replace(&mut identity.login, login);
                    identity.selected_as = identity.selected_as.take().or((identity.db != 0).then_some(former));
                }
                identity.protocol = protocol.unwrap_or(identity.protocol);
            });
            session.admitted.set(true);
        }
        Event::Selected(db) => session.change_identity(|identity| (identity.db, identity.selected_as) = (db, None)),
        Event::Reset => {
            session.change_identity(|identity| *identity = Identity::default());
            session.subscriptions.take();
            for flag in [&session.admitted, &session.in_multi, &session.watching, &session.monitoring] {
                flag.set(false);
            }
        }
        Event::Multi => session.in_multi.set(true),
        Event::Discarded => {
            session.in_multi.set(false);
            session.watching.set(false);
        }
        Event::Unwatched => session.watching.set(false),
        Event::Monitoring => session.monitoring.set(true),
        Event::Flushed(databases) => {
            for db in databases {
                store.keep_rules(db).await;
                if db == 0 {
                    store.write_catalog().await;
                    continue;
                }
                store.clear_catalog(db).await;
            }
        }
        Event::RightsChanged => session.proxy.rights.forget(),
    }
}
