//! A fresh Redis and the front through which clients reach it, all with default settings.

mod distance;
mod meter;
mod twemproxy;

use clap::ValueEnum;

use crate::support::{Client, Cluster, Morsel, Process, Redis};
use distance::Distance;
pub use meter::{Meter, cpu_time, time_and_stall};
use twemproxy::Twemproxy;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Front {
    Direct,
    Twemproxy,
    Morsel,
}

impl Front {
    pub const ALL: &[Self] = &[Self::Direct, Self::Twemproxy, Self::Morsel];
    /// For the commands that twemproxy refuses.
    pub const BUT_TWEMPROXY: &[Self] = &[Self::Direct, Self::Morsel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Twemproxy => "twemproxy",
            Self::Morsel => "morsel",
        }
    }
}

enum Proxy {
    Twemproxy(Twemproxy),
    Morsel(Box<Morsel>),
}

/// The fields stop in this order: a proxy that outlived its Redis would complain.
pub struct Stack {
    proxy: Option<Proxy>,
    _distance: Option<Distance>,
    pub redis: Redis,
    other_shards: Vec<Redis>,
    /// Where clients connect.
    pub port: u16,
}

impl Stack {
    pub fn start(front: Front) -> Self {
        Self::assemble(front, Redis::start(), Vec::new(), None)
    }

    /// With Redis a round trip of a millisecond away from the front.
    pub fn start_distant(front: Front) -> Self {
        let redis = Redis::start();
        let distance = Distance::to(redis.port());
        Self::assemble(front, redis, Vec::new(), Some(distance))
    }

    /// A morsel with this configuration file.
    pub fn start_with_rules(toml: &str) -> Self {
        let redis = Redis::start();
        let morsel = Morsel::before(&redis).config(toml).start();
        // It answers its first client once the rules are in force.
        morsel.client().call("PING");
        let (port, proxy) = (morsel.port(), Some(Proxy::Morsel(Box::new(morsel))));
        Self { proxy, _distance: None, redis, other_shards: Vec::new(), port }
    }

    /// With three shards: plain servers for twemproxy, and otherwise a cluster.
    pub fn start_sharded(front: Front) -> Self {
        let mut shards = match front {
            Front::Twemproxy => (0..3).map(|_| Redis::start()).collect(),
            _ => Cluster::start().primaries,
        };
        Self::assemble(front, shards.remove(0), shards, None)
    }

    fn assemble(front: Front, redis: Redis, other_shards: Vec<Redis>, distance: Option<Distance>) -> Self {
        let upstream = distance.as_ref().map_or(redis.port(), Distance::port);
        let (port, proxy) = match front {
            Front::Direct => (upstream, None),
            Front::Twemproxy => {
                let ports: Vec<u16> = [upstream].into_iter().chain(other_shards.iter().map(Redis::port)).collect();
                let twemproxy = Twemproxy::start(&ports);
                (twemproxy.port(), Some(Proxy::Twemproxy(twemproxy)))
            }
            Front::Morsel => {
                let morsel = Morsel::to(&format!("redis://127.0.0.1:{upstream}")).start();
                (morsel.port(), Some(Proxy::Morsel(Box::new(morsel))))
            }
        };
        Self { proxy, _distance: distance, redis, other_shards, port }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    pub fn servers(&self) -> impl Iterator<Item = &Redis> {
        [&self.redis].into_iter().chain(&self.other_shards)
    }

    fn proxy(&self) -> Option<&Process> {
        self.proxy.as_ref().map(|proxy| match proxy {
            Proxy::Twemproxy(twemproxy) => &twemproxy.process,
            Proxy::Morsel(morsel) => &morsel.process,
        })
    }
}
