//! Scans on a schedule. One morsel holds the duty, by a lease in Redis, and keeps it for as long as it lives.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;

use super::duty::{Duty, LONGEST_RENEWAL};
use crate::audit::report::{Report, Tally};
use crate::audit::{Job, Scope, scan};
use crate::store::Store;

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
        let duty = Duty::new(store, "scan");
        let renewal = || Some(store.current().audit.scan_interval?.min(LONGEST_RENEWAL));
        loop {
            duty.perform(renewal, self.scan_again_and_again(store)).await;
            self.on_duty.set(false);
            self.last.take();
            sleep(renewal().unwrap_or(IDLE)).await;
        }
    }

    async fn scan_again_and_again(&self, store: &Rc<Store>) {
        self.on_duty.set(true);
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
