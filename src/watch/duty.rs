//! Work that one morsel does for all, under a lease in Redis.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::resp::frame;
use crate::store::{Entry, Store};

pub(super) const LONGEST_RENEWAL: Duration = Duration::from_secs(10);

pub(super) struct Duty<'a> {
    store: &'a Store,
    /// The end of the lease's key.
    duty: &'static str,
    holder: String,
    refused: Cell<bool>,
}

impl<'a> Duty<'a> {
    pub fn new(store: &'a Store, duty: &'static str) -> Self {
        Self { store, duty, holder: format!("{:016x}", rand::random::<u64>()), refused: Cell::new(false) }
    }

    /// Does the work if the lease is free, and for as long as it lasts. It ends once `renewal` gives `None`.
    pub async fn perform<T>(&self, renewal: impl Fn() -> Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
        let keep = async {
            loop {
                sleep(renewal()?).await;
                self.claim(renewal()?).await?;
            }
        };
        self.claim(renewal()?).await?;
        tokio::select! {
            lost = keep => lost,
            outcome = work => Some(outcome),
        }
    }

    /// Takes the lease or renews it, for three renewals.
    async fn claim(&self, renewal: Duration) -> Option<()> {
        let (term, lanes) = ((3 * renewal.as_millis()).to_string(), self.store.own(0));
        let args = [self.holder.as_bytes(), term.as_bytes(), self.duty.as_bytes()];
        // By then another morsel may have it.
        let reply = timeout(2 * renewal, self.store.run(&lanes, Entry::Function("claim_duty"), &args)).await.ok()?;
        let error = frame::error_text(&reply).filter(|error| !error.starts_with("ERR morsel"));
        if !self.refused.replace(error.is_some()) && error.is_some() {
            tracing::warn!(duty = self.duty, error, "cannot take the duty of scanning");
        }
        (frame::integer(&reply) == Some(1)).then_some(())
    }
}
