//! A histogram whose observations may each stand for many.

use std::cell::Cell;

use super::Counter;
use super::exposition::Family;

pub struct Histogram {
    bounds: &'static [f64],
    /// One for each bound, and one for all that is larger.
    counts: Box<[Counter]>,
    sum: Cell<f64>,
}

impl Histogram {
    pub(super) fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: (0..=bounds.len()).map(|_| Counter::default()).collect(), sum: Cell::default() }
    }

    pub fn observe(&self, value: f64, weight: u32) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)].add(weight.into());
        self.sum.set(self.sum.get() + value * f64::from(weight));
    }

    pub(super) fn expose(&self, family: &mut Family<'_>, label: Option<(&str, &str)>) {
        let mut total = 0;
        for (bound, count) in self.bounds.iter().map(f64::to_string).chain(["+Inf".to_owned()]).zip(&self.counts) {
            total += count.get();
            family.line("_bucket", &[label.as_slice(), &[("le", &bound)]].concat(), total);
        }
        family.line("_sum", label.as_slice(), self.sum.get());
        family.line("_count", label.as_slice(), total);
    }
}
