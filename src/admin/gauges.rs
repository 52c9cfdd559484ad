//! `/metrics`: the counters, and the state of this morsel and its Redis as it is now.

use std::time::{Duration, SystemTime};

use tokio::time::timeout;

use super::readiness;
use crate::audit::report::{Kind, Report};
use crate::metrics::Exposition;
use crate::proxy::Proxy;
use crate::resp::frame;
use crate::settings::Mode;
use crate::store::{Entry, Fitness, Store};
use crate::watch::{HotKey, Watch};

/// A slow Redis must not cost the scrape.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn expose(proxy: &Proxy) -> String {
    let mut out = Exposition::default();
    out.family("build_info", "The version of morsel.").by("version", [(env!("CARGO_PKG_VERSION"), 1)]);
    out.family("clients", "Connected clients.").set(proxy.clients.count());
    out.family("buffered_bytes", "Requests and replies held in memory.").set(proxy.clients.buffered());
    proxy.watch.metrics.expose(&mut out);
    upstream(&proxy.store, &mut out).await;
    traffic(&proxy.watch, &mut out);
    scan(&proxy.watch, &mut out);
    out.into_text()
}

async fn upstream(store: &Store, out: &mut Exposition) {
    let is_up = readiness::upstream_obstacle(store).await.is_none();
    let ledger = if is_up { timeout(PATIENCE, ledger(store)).await.ok().flatten() } else { None };
    let (health, may_chunk) = (store.health.get(), store.current().storage.mode == Mode::Chunk);
    out.family("upstream_up", "1 if Redis answers.").set(u8::from(is_up));
    out.family("upstream_failures_total", "Connections to Redis that failed with commands waiting.")
        .set(store.pool.failures());
    out.family("upstream_fit", "0 if morsel's own user lacks the rights to run the janitor.")
        .set(u8::from(health.fitness != Fitness::Unfit));
    out.family("chunking", "1 if large values are split.").set(u8::from(may_chunk && health.fitness != Fitness::Unfit));
    out.family("upstream_memory_bytes", "Redis's used_memory.").set_if_known(ledger.map(|_| health.used_memory));
    out.family("upstream_memory_limit_bytes", "Redis's maxmemory, or 0.")
        .set_if_known(ledger.map(|_| health.max_memory));
    out.family("stored_chunks", "Chunks in Redis, from all morsels.").set_if_known(ledger.map(|[chunks, ..]| chunks));
    out.family("garbage_bytes", "Replaced values that wait to be freed, from all morsels.")
        .set_if_known(ledger.map(|[_, garbage, _]| garbage));
    out.family("janitor_lag_seconds", "How long the most overdue value has waited for a janitor's look.")
        .set_if_known(ledger.map(|[.., late]| late as f64 / 1000.0));
}

async fn ledger(store: &Store) -> Option<[i64; 3]> {
    let databases = store.check_health().await.ok()?;
    if store.cluster().is_some() {
        let mut sums = [0; 3];
        for db in databases {
            for it in store.ledgers(&store.own(db)).await.ok()? {
                sums = [sums[0] + it.chunks, sums[1] + it.garbage, sums[2].max(it.late)];
            }
        }
        return Some(sums);
    }
    let databases: Vec<String> = databases.iter().map(u32::to_string).collect();
    let args: Vec<&[u8]> = databases.iter().map(String::as_bytes).collect();
    let reply = store.run(&store.own(0), Entry::Function("ledger_gauges"), &args).await;
    frame::elements(&reply).filter_map(frame::integer).collect::<Vec<_>>().try_into().ok()
}

fn traffic(watch: &Watch, out: &mut Exposition) {
    let busiest = watch.busiest_keys();
    let most = |rate: fn(&HotKey) -> f64| busiest.iter().map(rate).fold(0.0, f64::max);
    out.family("hot_keys", "Keys past audit.hot_commands or audit.hot_bytes.")
        .set(busiest.iter().filter(|it| it.hot).count());
    out.family("big_hot_keys", "Keys that are both big and hot.")
        .set(busiest.iter().filter(|it| it.hot && it.big).count());
    out.family("hottest_key_commands_per_second", "The most commands on one key.")
        .set(most(|it| it.commands_per_second));
    out.family("hottest_key_bytes_per_second", "The most bytes to and from one key.")
        .set(most(|it| it.bytes_per_second));
    out.family("noticed_big_keys", "Big keys that the traffic has shown.").set(watch.big_keys().len());
}

fn scan(watch: &Watch, out: &mut Exposition) {
    let last = watch.schedule.last();
    let report = last.as_ref().map(|(report, _)| &**report);
    let ended = last.as_ref().and_then(|(_, ended)| ended.duration_since(SystemTime::UNIX_EPOCH).ok());
    let by_type = |measure: fn(u64, u64) -> u64| {
        let of_type = move |report: &Report, kind: Option<&Kind>| -> u64 {
            let is_asked = |found: &Kind| kind.map_or(matches!(found, Kind::Other(_)), |kind| kind == found);
            report.big_keys_by_type.iter().filter(|it| is_asked(&it.kind)).map(|it| measure(it.keys, it.bytes)).sum()
        };
        report.into_iter().flat_map(move |report| {
            let built_in = Kind::BUILT_IN.map(|kind| (kind.to_string(), of_type(report, Some(&kind))));
            built_in.into_iter().chain([("other".to_owned(), of_type(report, None))])
        })
    };
    out.family("scan_duty", "1 if this morsel runs the scheduled scan.").set(u8::from(watch.schedule.is_on_duty()));
    out.family("scan_end_timestamp_seconds", "When the last scan ended.").set_if_known(ended.map(|at| at.as_secs()));
    out.family("scan_duration_seconds", "How long the last scan took.").set_if_known(report.map(|it| it.seconds));
    out.family("scan_keys", "Keys in the last scan.").set_if_known(report.map(|it| it.totals.keys));
    out.family("scan_big_keys", "Big keys in the last scan.").by("type", by_type(|keys, _| keys));
    out.family("scan_big_key_bytes", "Bytes in the big keys of the last scan.").by("type", by_type(|_, bytes| bytes));
    out.family("scan_chunked_values", "Chunked values in the last scan.")
        .set_if_known(report.map(|it| it.chunked.count));
}
