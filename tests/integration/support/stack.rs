//! The usual set-up: one morsel before one Redis.

use std::time::Duration;

use super::{Client, Morsel, MorselBuilder, Redis};

/// Fields drop in order, so morsel never sees its Redis go.
pub struct Stack {
    pub morsel: Morsel,
    pub redis: Redis,
}

impl Stack {
    /// Default settings, but for a short grace.
    pub fn start() -> Self {
        Self::with("", |morsel| morsel)
    }

    pub fn with(redis_arguments: &str, configure: impl FnOnce(MorselBuilder) -> MorselBuilder) -> Self {
        let redis = Redis::with(redis_arguments);
        Self { morsel: configure(Morsel::before(&redis).short_grace()).start(), redis }
    }

    /// A connection through morsel.
    #[track_caller]
    pub fn client(&self) -> Client {
        self.morsel.client()
    }

    /// A connection round morsel.
    #[track_caller]
    pub fn direct(&self) -> Client {
        self.redis.client()
    }
}

impl MorselBuilder {
    pub fn short_grace(self) -> Self {
        self.set("storage.grace", "500ms")
    }
}

/// Gives the janitor the time to free what it must not. That something never happens cannot be polled for.
pub fn outlast_grace() {
    std::thread::sleep(Duration::from_secs(3));
}
