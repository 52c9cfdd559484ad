//! Recent traffic by key, in bounded memory. No I/O and no clock.

use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;

use super::Place;
use crate::settings::Audit;
use crate::text::Key;

/// Traffic fades to a third in this many seconds.
const MEMORY: f64 = 10.0;
/// A full table keeps its busiest keys by each measure. A key that is truly hot is always among them.
const CAPACITY: usize = 2048;
const KEPT: usize = 256;
const LISTED: usize = 20;
/// A key that chance drew once or twice says nothing about its rate.
const ENOUGH_SAMPLES: f64 = 3.0;

#[derive(Clone, Debug, Serialize)]
pub struct HotKey {
    pub db: u32,
    pub key: Key,
    pub commands_per_second: f64,
    pub bytes_per_second: f64,
    /// It is past `audit.hot_commands` or `audit.hot_bytes`.
    pub hot: bool,
    pub big: bool,
    pub chunked: bool,
}

#[derive(Default)]
pub(super) struct Heat(HashMap<Place, Load>);

#[derive(Default)]
struct Load {
    commands: f64,
    bytes: f64,
    samples: f64,
    /// The rates at the end of the last tick, in commands and in bytes.
    rates: [f64; 2],
}

impl Heat {
    pub fn add(&mut self, place: Place, bytes: usize, weight: u32) {
        if self.0.len() >= CAPACITY {
            let floors = [self.floor(KEPT, |load| load.commands), self.floor(KEPT, |load| load.bytes)];
            self.0.retain(|_, load| load.commands > floors[0] || load.bytes > floors[1]);
        }
        let load = self.0.entry(place).or_default();
        load.commands += f64::from(weight);
        load.bytes += f64::from(weight) * bytes as f64;
        load.samples += if weight == 1 { 10.0 * ENOUGH_SAMPLES } else { 1.0 };
    }

    pub fn cool(&mut self, passed: Duration) {
        let (seconds, left) = (passed.as_secs_f64(), (-passed.as_secs_f64() / MEMORY).exp());
        self.0.retain(|_, load| {
            let is_sure = load.samples >= ENOUGH_SAMPLES;
            load.rates =
                [load.commands, load.bytes].map(|sum| if is_sure { sum * (1.0 - left) / seconds } else { 0.0 });
            [&mut load.commands, &mut load.bytes, &mut load.samples].into_iter().for_each(|sum| *sum *= left);
            load.commands > 0.1
        });
    }

    /// Those with the most commands and those with the most bytes, by commands.
    pub fn busiest(&self, limits: &Audit) -> Vec<HotKey> {
        let mut all: Vec<(&Place, [f64; 2])> = self.0.iter().map(|(place, load)| (place, load.rates)).collect();
        all.retain(|(_, [commands, _])| *commands > 0.0);
        let mut chosen = Vec::new();
        for measure in [0, 1] {
            all.sort_unstable_by(|a, b| b.1[measure].total_cmp(&a.1[measure]).then(a.0.cmp(b.0)));
            chosen.extend(all.iter().take(LISTED).copied());
        }
        chosen.sort_unstable_by(|a, b| b.1[0].total_cmp(&a.1[0]).then(a.0.cmp(b.0)));
        chosen.dedup_by_key(|(place, _)| *place);
        let describe = |((db, key), [commands, bytes]): (&Place, [f64; 2])| HotKey {
            db: *db,
            key: key.clone(),
            commands_per_second: (commands * 100.0).round() / 100.0,
            bytes_per_second: bytes.round(),
            hot: commands > limits.hot_commands as f64 || bytes > limits.hot_bytes as f64,
            big: false,
            chunked: false,
        };
        chosen.into_iter().map(describe).collect()
    }

    /// At most `count` keys measure more than this.
    fn floor(&self, count: usize, measure: fn(&Load) -> f64) -> f64 {
        let mut all: Vec<f64> = self.0.values().map(measure).collect();
        *all.select_nth_unstable_by(count, |a, b| b.total_cmp(a)).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_rates_are_found_among_endless_other_keys_and_then_forgotten() {
        let (mut heat, place) = (Heat::default(), |name: &str| (0, Key::from(name.as_bytes())));
        for second in 0..100 {
            for sample in 0..1000 {
                match sample {
                    _ if sample % 50 == 0 => heat.add(place("often"), 10, 100),
                    1 => heat.add(place("heavy"), 20 << 20, 1),
                    _ => heat.add(place(&format!("{second}:{sample}")), 100, 100),
                }
            }
            heat.cool(Duration::from_secs(1));
            assert!(heat.0.len() <= CAPACITY);
        }
        let found = heat.busiest(&Audit::default());
        let found: Vec<_> =
            found.iter().map(|it| (it.key.to_string(), it.commands_per_second.round(), it.hot)).collect();
        assert_eq!(found, [("often".to_owned(), 2000.0, true), ("heavy".to_owned(), 1.0, true)]);
        (0..200).for_each(|_| heat.cool(Duration::from_secs(1)));
        assert!(heat.0.is_empty());
    }
}
