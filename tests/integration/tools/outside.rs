//! What other programs make of morsel's metrics, alerts, dashboard and pages. `make test-monitoring` runs these.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::watched::Watched;
use super::{AWKWARD_KEYS, Ran, run};
use crate::support::{KIB, Redis, cmd, eventually, payload};

/// Sorts by size both ways, filters, measures the tiles, and leaves what it saw in the title.
const USER: &str = r##"<script>
const list = document.querySelector("#big-keys");
const keys = () => [...list.querySelectorAll("tbody tr:not([hidden]) .key")].map((cell) => cell.textContent);
const size = [...list.querySelectorAll("th")].find((heading) => heading.textContent === "Size");
const seen = { title: document.title };
size.click(); seen.largest = keys()[0];
size.click(); seen.smallest = keys()[0];
list.querySelector("input").value = "SIZED:9";
list.querySelector("input").dispatchEvent(new Event("input"));
seen.filtered = keys();
const area = (element) => element.getBoundingClientRect().width * element.getBoundingClientRect().height;
const tiles = [...document.querySelectorAll(".treemap > .tile")];
seen.covered = Math.round(100 * tiles.reduce((sum, tile) => sum + area(tile), 0) / area(tiles[0].parentNode));
seen.overflows = document.documentElement.scrollWidth > innerWidth;
document.title = JSON.stringify(seen);
</script>"##;

pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(include_str!("../../../config/grafana.json")).expect("JSON");
    let panels = dashboard["panels"].as_array().expect("panels").iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    targets.map(|target| target["expr"].as_str().expect("a query").to_owned()).collect()
}

fn promtool(words: &str) -> Command {
    let mut command = Command::new("promtool");
    command.args(words.split(' '));
    command
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_the_alerts_and_every_query_of_the_dashboard() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let watched = Watched::start(&redis, |morsel| morsel.set("audit.scan_interval", "1h"));
    watched.client().run("SET k $big; GET k");
    watched.reaches("scan_duty", 1.0);
    let (metrics, rules) = (folder.path().join("metrics"), folder.path().join("rules.json"));
    fs::write(&metrics, watched.get("/metrics").1).unwrap();
    Ran::of(promtool("check metrics").stdin(File::open(metrics).unwrap())).exits(0);

    Ran::of(&mut promtool("check rules config/alerts.yml")).exits(0);
    Ran::of(&mut promtool("test rules tests/alerts.yml")).exits(0);
    let as_rule = |(at, query): (usize, &String)| json!({ "record": format!("q{at}"), "expr": query.replace("$__rate_interval", "5m") });
    let queries: Vec<Value> = dashboard_queries().iter().enumerate().map(as_rule).collect();
    fs::write(&rules, json!({ "groups": [{ "name": "dashboard", "rules": queries }] }).to_string()).unwrap();
    Ran::of(promtool("check rules").arg(rules)).exits(0);
}

#[test]
#[ignore = "needs chromium"]
fn the_pages_sort_filter_and_run_no_key_in_a_browser() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    AWKWARD_KEYS.iter().for_each(|key| redis.client().ok(cmd!("SET", key, payload(1, 100 * KIB))));
    [9, 80, 700, 2000]
        .iter()
        .for_each(|n| redis.client().ok(cmd!("SET", format!("sized:{n}"), payload(1, (65 + n) * KIB))));
    let watched = Watched::start(&redis, |morsel| morsel.set("audit.scan_interval", "1h"));
    watched.client().call(cmd!("GET", AWKWARD_KEYS[2]));
    eventually("the page has both kinds of key", || {
        watched.keys()["busiest_keys"][0].is_object() && watched.keys()["scan"].is_object()
    });
    let pages =
        [("Big keys in Redis", run(&redis, "scan --format html").out), ("Big and hot keys", watched.get("/").1)];
    for ((title, page), window) in pages.into_iter().zip(["500,800", "1300,800"]) {
        let path = folder.path().join("page.html");
        fs::write(&path, page + USER).unwrap();
        let mut browser = Command::new("chromium");
        browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]);
        browser.arg(format!("--window-size={window}")).arg(format!("--user-data-dir={}", folder.path().display()));
        let page = Ran::of(browser.arg(format!("file://{}", path.display()))).exits(0).out;
        let seen = page.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")).expect("a title").0;
        let expected = json!({
            "title": title, "largest": "sized:2000", "smallest": "sized:9", "filtered": ["sized:9"],
            "covered": 100, "overflows": false,
        });
        assert_eq!(serde_json::from_str::<Value>(seen).expect(seen), expected);
    }
}
