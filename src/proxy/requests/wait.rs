//! WAIT and WAITAOF. They cover the writes of their own link only, so one is made there that follows all the client's.

use bytes::Bytes;

use super::{Requests, Taken};
use crate::proxy::expect::Reading;
use crate::proxy::rights;
use crate::resp::frame;

/// In a transaction, WAIT does not block. This many milliseconds let healthy replicas confirm the marker.
const BRIEFLY: &str = "100";

impl Requests<'_> {
    pub(super) async fn wait(&mut self, request: Taken) {
        if !self.has_written {
            return self.block(request).await;
        }
        if self.transaction.is_some() {
            let mut args = request.args.clone();
            args.last_mut().into_iter().for_each(|timeout| *timeout = BRIEFLY.into());
            let count = self.wait_aside(&args).await;
            let reading = if frame::is_error(&count) { Reading::Plain } else { Reading::UnlessError(Box::new(count)) };
            return self.send(reading.into(), 1, |wire| wire.share(request.raw));
        }
        self.borrow_link().await;
        self.await_replies().await;
        self.session.hidden_error.take();
        let (marks, count) = self.store.marks();
        self.send(Reading::Dropped(count).into(), count, |wire| wire.append(marks));
        self.await_replies().await;
        let reply = match self.session.hidden_error.take() {
            Some(error) if error.starts_with(b"-NOPERM") => {
                match rights::verdict(&self.session.lanes(), &request.args).await {
                    Some(refusal) => refusal,
                    None => self.wait_aside(&request.args).await,
                }
            }
            Some(error) if !error.starts_with(b"-READONLY") => error,
            _ => return self.block(request).await,
        };
        self.answer(reply);
    }

    /// On a link of morsel's own, where the marker cannot be written on the client's.
    async fn wait_aside(&self, args: &[Bytes]) -> Bytes {
        let lanes = self.store.own(0);
        let (link, (marks, count)) = (lanes.borrow(), self.store.marks());
        let marked = link.request(count, |wire| wire.append(marks));
        for _ in 0..count {
            if let Err(error) = marked.checked().await {
                return error;
            }
        }
        self.session.blocked_aside.set(true);
        let reply = link.request(1, |wire| wire.shared_command(args)).next().await;
        self.session.blocked_aside.set(false);
        lanes.give_back(link);
        reply
    }
}
