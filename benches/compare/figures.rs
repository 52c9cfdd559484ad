//! What is measured, and how two measurements compare.

use std::collections::BTreeMap;

use crate::stack::Front;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Rate,
    Throughput,
    RedisCpu,
    ProxyCpu,
    ProxyMemory,
    /// Of small GETs through the front that carries the load.
    NeighbourP99,
    /// Of small GETs straight to Redis.
    BystanderP99,
    Footprint,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "ops/s",
            Self::Throughput => "MiB/s",
            Self::RedisCpu => "Redis µs/op",
            Self::ProxyCpu => "proxy µs/op",
            Self::ProxyMemory => "proxy MiB",
            Self::NeighbourP99 => "p99 ms of small GETs beside it",
            Self::BystanderP99 => "p99 ms of small GETs straight to Redis",
            Self::Footprint => "Redis bytes a byte stored",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::Throughput)
    }
}

/// The outcome of one turn.
pub type Figures = BTreeMap<Figure, f64>;

/// The medians of one workload.
pub struct Row {
    pub name: String,
    pub medians: BTreeMap<(Figure, Front), f64>,
    pub failed: Vec<Front>,
}

impl Row {
    pub fn get(&self, figure: Figure, front: Front) -> Option<f64> {
        self.medians.get(&(figure, front)).copied()
    }

    /// How many times better `front` is than `baseline`.
    pub fn gain(&self, figure: Figure, front: Front, baseline: Front) -> Option<f64> {
        let ratio = self.get(figure, front)? / self.get(figure, baseline)?;
        Some(if figure.more_is_better() { ratio } else { ratio.recip() })
    }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
