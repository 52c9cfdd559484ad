//! The workloads. Each group measures its own and prints its tables.

mod cluster;
mod codecs;
mod commands;
mod connections;
mod headline;
mod janitors;
mod shapes;
mod sizes;
mod slices;
mod thaws;

use clap::ValueEnum;

use crate::runner::Runner;

#[derive(Clone, Copy, ValueEnum)]
pub enum Group {
    /// The workloads that have goals
    Headline,
    /// Each way that morsel treats a command, on small values and chunked ones
    Commands,
    /// SET and GET from 8 bytes to 512 MiB
    Sizes,
    /// 1 to 5,000 clients
    Connections,
    /// A reply of a million elements, and a Redis that is 1 ms away
    Shapes,
    /// The first SETBIT on a long value
    Thaws,
    /// Each codec, on JSON and on random bytes
    Codecs,
    /// Small commands over three shards
    Cluster,
    /// What idle morsels cost a Redis that is full of chunked values
    Janitors,
    /// A hash of millions of fields, plain and sliced
    Slices,
}

impl Group {
    pub fn run(self, runner: &Runner) {
        match self {
            Self::Headline => headline::run(runner),
            Self::Commands => commands::run(runner),
            Self::Sizes => sizes::run(runner),
            Self::Connections => connections::run(runner),
            Self::Shapes => shapes::run(runner),
            Self::Thaws => thaws::run(runner),
            Self::Codecs => codecs::run(runner),
            Self::Cluster => cluster::run(runner),
            Self::Janitors => janitors::run(runner),
            Self::Slices => slices::run(runner),
        }
    }
}
