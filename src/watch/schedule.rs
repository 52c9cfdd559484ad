//! Scans on a schedule. One morsel holds the duty, by a lease in Redis, and keeps it for as long as it lives.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;

use crate::audit::report::{Report, Tally};
use crate::audit::{Job, Scope, scan};
use crate::resp::frame;
use crate::store::{Entry, Store};

const LONGEST_RENEWAL: Duration = Duration::from_secs(10);
/// How soon a reload that turns the schedule on takes effect.
const IDLE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);
const MOST_LISTED: usize = 200;

#[derive(Default)]
pub struct Schedule {
    on_duty: Cell<bool>,
    /// With the time at which it ended.
    last: RefCell<Option<(Rc<Report>, SystemTime)>>,
}

impl Schedule {
    pub fn is_on_duty(&self) -> bool {
        self.on_duty.get()
    }

    /// The last scan, and when it ended. Only the morsel on duty has one.
    pub fn last(&self) -> Option<(Rc<Report>, SystemTime)> {
        self.last.borrow().clone()
    }

    pub(super) async fn run(&self, store: &Rc<Store>) {
        let duty = Duty { store, name: format!("{:016x}", rand::random::<u64>()), refused: Cell::new(false) };
        loop {
            if duty.claim().await {
                self.on_duty.set(true);
                tokio::select! {
                    () = duty.keep() => {}
                    () = self.scan_again_and_again(store) => {}
                }
                self.on_duty.set(false);
                self.last.take();
            }
            sleep(duty.renewal().unwrap_or(IDLE)).await;
        }
    }

    async fn scan_again_and_again(&self, store: &Rc<Store>) {
        loop {
            let job = Job::new(store.clone(), Scope::default());
            let mut tally = Tally::new(&job, MOST_LISTED);
            let longest_wait = match job.supervise(scan::run(&job, &mut tally)).await {
                Ok(()) => {
                    let report = tally.finish();
                    let (keys, big_keys, seconds) = (report.totals.keys, report.totals.big_keys, report.seconds);
                    tracing::info!(keys, big_keys, seconds, "scanned for big keys");
                    self.last.replace(Some((Rc::new(report), SystemTime::now())));
                    Duration::MAX
                }
                Err(error) => {
                    tracing::warn!(%error, "the scheduled scan failed");
                    RETRY
                }
            };
            let ended = Instant::now();
            // A reload may change the interval meanwhile.
            while store
                .current()
                .audit
                .scan_interval
                .is_none_or(|interval| ended.elapsed() < interval.min(longest_wait))
            {
                sleep(IDLE).await;
            }
        }
    }
}

struct Duty<'a> {
    store: &'a Store,
    name: String,
    refused: Cell<bool>,
}

impl Duty<'_> {
    /// `None` if there is no schedule.
    fn renewal(&self) -> Option<Duration> {
        Some(self.store.current().audit.scan_interval?.min(LONGEST_RENEWAL))
    }

    /// Takes the lease or renews it, for three renewals.
    async fn claim(&self) -> bool {
        let Some(renewal) = self.renewal() else { return false };
        let (term, lanes) = ((3 * renewal.as_millis()).to_string(), self.store.own(0));
        let args = [self.name.as_bytes(), term.as_bytes()];
        let claim = self.store.run(&lanes, Entry::Function("claim_scan"), &args);
        // By then another morsel may have it.
        let Ok(reply) = tokio::time::timeout(2 * renewal, claim).await else { return false };
        let error = frame::error_text(&reply).filter(|error| !error.starts_with("ERR morsel"));
        if !self.refused.replace(error.is_some()) && error.is_some() {
            tracing::warn!(error, "cannot take the duty of scanning");
        }
        frame::integer(&reply) == Some(1)
    }

    /// Returns once the lease is lost.
    async fn keep(&self) {
        while let Some(renewal) = self.renewal() {
            sleep(renewal).await;
            if !self.claim().await {
                return;
            }
        }
    }
}
