//! Commands that belong to a connection: they block it, or leave state on it.

use bytes::Bytes;

use super::{Requests, Taken};
use crate::command::{Args, Treatment};
use crate::plan::Plan;
use crate::proxy::expect::{Audience, Event, Expect, Reading};
use crate::proxy::session::Closed;
use crate::resp::frame;
use crate::upstream::Identity;

const NO_REDIRECTS: &str = "ERR morsel: maintenance notifications would lead this client round the proxy";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyMode {
    On,
    Off,
    Skip,
}

impl Requests<'_> {
    pub(super) async fn concerning_connection(&mut self, request: Taken) -> Result<(), Closed> {
        use Treatment::*;
        self.confirm_transaction().await;
        match request.command.treatment {
            Auth => self.auth(request).await,
            Hello => self.hello(request).await,
            Select => self.select(request).await,
            Reset => self.reset(request).await?,
            Discard => self.discard(request).await,
            Watch => self.watch(request).await,
            Unwatch => self.cause(request, Event::Unwatched).await,
            Blocking => self.block(request).await,
            Wait => self.wait(request).await,
            Client => self.client(request).await,
            Subscription => self.subscribe(request).await,
            Monitor => {
                self.keep_link().await;
                self.cause(request, Event::Monitoring).await;
            }
            Acl if ["setuser", "deluser", "load"].iter().any(|word| request.args.is(1, word)) => {
                self.cause(request, Event::RightsChanged).await;
            }
            Acl | Cluster => self.pass(request, Plan::Forward).await,
            Quit => {
                self.answer(Bytes::from_static(frame::OK));
                return Err(Closed);
            }
            Http => {
                tracing::warn!("closing a client that speaks HTTP");
                return Err(Closed);
            }
            _ => self.pass_on_kept_link(request).await,
        }
        Ok(())
    }

    /// Sends a command that later requests depend on.
    pub(super) async fn cause(&mut self, request: Taken, event: Event) {
        self.route_for(request.raw.len()).await;
        self.send(event.into(), 1, |wire| wire.share(request.raw));
        self.await_effect().await;
    }

    /// Waits for the last request's reply; in a transaction, has EXEC do so.
    pub(super) async fn await_effect(&mut self) {
        match &mut self.transaction {
            Some(transaction) => transaction.has_effects = true,
            None => self.await_replies().await,
        }
    }

    async fn pass_on_kept_link(&mut self, request: Taken) {
        self.keep_link().await;
        self.pass(request, Plan::Forward).await;
    }

    pub(super) async fn block(&mut self, request: Taken) {
        self.borrow_link().await;
        let expect = Expect { blocks: true, ..self.expect_for(request.command, Plan::Forward, &request.args) };
        self.forward(Expect { repeatable: false, ..expect }, Plan::Forward, request.raw);
    }

    async fn subscribe(&mut self, request: Taken) {
        self.keep_link().await;
        let reading = Reading::Confirmations(Audience::of(request.command), request.args.len() - 1);
        self.send(Expect::from(reading), 1, |wire| wire.share(request.raw));
        self.await_effect().await;
    }

    async fn client(&mut self, request: Taken) {
        let args = &request.args;
        let mode = [("on", ReplyMode::On), ("off", ReplyMode::Off), ("skip", ReplyMode::Skip)];
        let mode = mode.into_iter().find(|(word, _)| args.len() == 3 && args.is(2, word)).map(|(_, mode)| mode);
        match (&args[1].to_ascii_lowercase()[..], mode) {
            (b"reply", Some(_)) if self.transaction.is_some() => {
                self.refuse(frame::error("ERR Command not allowed inside a transaction")).await;
            }
            (b"reply", Some(ReplyMode::On)) => {
                (self.reply_mode, self.muted) = (ReplyMode::On, false);
                self.answer(Bytes::from_static(frame::OK));
            }
            (b"reply", Some(mode)) if self.reply_mode != ReplyMode::Off => self.reply_mode = mode,
            (b"reply", Some(_)) => {}
            (b"maint_notifications", _) => self.refuse(frame::error(NO_REDIRECTS)).await,
            // Valkey would redirect a client that has this capability round the proxy.
            (b"capa", _) if self.transaction.is_none() => self.answer(Bytes::from_static(frame::OK)),
            (b"setinfo", _) if !matches!(self.route, super::Route::Kept) => {
                self.client_info.truncate(3);
                if request.raw.len() <= 1024 {
                    self.client_info.push(Bytes::copy_from_slice(&request.raw));
                }
                self.pass(request, Plan::Forward).await;
            }
            (b"getname" | b"reply" | b"help", _) => self.pass(request, Plan::Forward).await,
            (b"caching", _) => {
                self.pass_on_kept_link(request).await;
                self.after_caching = true;
            }
            _ => self.pass_on_kept_link(request).await,
        }
    }

    /// For a command that must get through while a script runs: Redis would then refuse a new link its SELECT.
    pub(super) async fn pass_while_busy(&mut self, request: Taken, reading: Reading) {
        if self.session.dedicated.get() || self.transaction.is_some() {
            return self.send(reading.into(), 1, |wire| wire.share(request.raw));
        }
        self.settle().await;
        let lanes = self.store.pool.lanes(&Identity { db: 0, ..self.session.lanes().identity.clone() });
        let link = lanes.borrow();
        self.session.link.replace(Some(link.clone()));
        self.send(reading.into(), 1, |wire| wire.share(request.raw));
        self.await_replies().await;
        self.leave_link();
        lanes.give_back(link);
    }
}
