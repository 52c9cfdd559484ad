//! The same small commands from more and more clients.

use std::sync::Arc;

use crate::figures::{Figure, Row};
use crate::load::{Clients, Exchange, Routine};
use crate::report::{self, plot};
use crate::runner::Runner;
use crate::stack::Front;
use crate::support::payload;

const COUNTS: [usize; 6] = [1, 10, 50, 200, 1000, 5000];

pub fn run(runner: &Runner) {
    let rows: Vec<_> = COUNTS.into_iter().filter_map(|count| measure(runner, count)).collect();
    report::costs("Connections", "Each client sets and gets 64 bytes in turn, unpipelined.", &rows);
    if let Some(folder) = &runner.options.plots {
        let panel = ("SET and GET of 64 bytes, unpipelined: ops/s".to_owned(), rows);
        let rate = |row: &Row, front| row.get(Figure::Rate, front);
        plot::lines(&folder.join("connections.svg"), &[panel], rate).expect("write the plot");
    }
}

fn measure(runner: &Runner, count: usize) -> Option<Row> {
    let routine = |client| {
        let (key, value) = (format!("client:{client}"), payload(client as u64, 64));
        Arc::new(Routine {
            timed: vec![Exchange::set(&key, &value), Exchange::get(&key, &value)],
            ..Routine::default()
        })
    };
    let routines: Vec<_> = (0..count).map(routine).collect();
    let name = format!("{} client{}", report::count(count), if count == 1 { "" } else { "s" });
    runner.measure(&name, Front::ALL, |stack| Clients::measure(stack, &routines, runner.options.duration / 2))
}
