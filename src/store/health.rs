//! What morsel knows about its Redis, from INFO and from trying its own rights.

use super::{Entry, Store};
use crate::resp::frame;
use crate::resp::info::Info;
use crate::upstream::Lane;

/// Which keys Redis may evict. `lua/context.lua` knows the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Eviction {
    #[default]
    Never = 0,
    AnyKey = 1,
    Volatile = 2,
    ByTtl = 3,
}

/// Whether morsel's own credentials can run the janitor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fitness {
    #[default]
    Unknown,
    Fit,
    Unfit,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub fitness: Fitness,
    pub eviction: Eviction,
    pub is_replica: bool,
    /// It is known not to be Valkey, whose scripts also reach `redis` as `server`.
    pub is_redis: bool,
    pub used_memory: usize,
    /// Zero if there is no limit.
    pub max_memory: usize,
    /// That of the one server, or of the shard that is nearest to its limit.
    pub fullest: Memory,
    pub evicted_keys: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub used: usize,
    /// Zero if there is no limit.
    pub limit: usize,
}

impl Health {
    /// Whether a second copy of a value would leave Redis room for its other clients' writes.
    pub fn has_room_for(&self, length: usize) -> bool {
        let (limit, free) = (self.fullest.limit, self.fullest.limit.saturating_sub(self.fullest.used));
        let room = match self.eviction {
            // A full cache makes room, but should not give up much of itself for one value.
            Eviction::AnyKey => free + limit / 10,
            _ => free,
        };
        limit == 0 || length + length / 4 <= room
    }
}

impl Memory {
    fn of(info: &Info) -> Self {
        Self { used: info.get("used_memory").unwrap_or(0), limit: info.get("maxmemory").unwrap_or(0) }
    }
}

impl Store {
    /// Updates `health`, and returns the databases that hold keys, or why Redis did not answer.
    pub async fn check_health(&self) -> Result<Vec<u32>, String> {
        let reply = self.own(0).shared(Lane::Small).call(&[b"INFO"]).await;
        let Some(info) = Info::parse(&reply) else {
            let error = frame::error_text(&reply).unwrap_or_default();
            if !is_denial(&error) {
                return Err(error);
            }
            self.judge(Some(error));
            return Ok(Vec::new());
        };
        if self.cluster().is_none() && info.is("cluster_enabled", "1") {
            self.enter_cluster();
            return Box::pin(self.check_health()).await;
        }
        let memory = Memory::of(&info);
        let eviction = match info.get::<String>("maxmemory_policy").unwrap_or_default().as_str() {
            "volatile-ttl" if memory.limit > 0 => Eviction::ByTtl,
            policy if policy.starts_with("volatile") => Eviction::Volatile,
            policy if policy.starts_with("allkeys") => Eviction::AnyKey,
            _ => Eviction::Never,
        };
        let fullest = self.fullest_memory(memory).await;
        self.health.set(Health {
            fullest,
            fitness: self.health.get().fitness,
            eviction,
            is_redis: info.get::<String>("valkey_version").is_none(),
            is_replica: self.cluster().is_none() && info.is("role", "slave"),
            used_memory: memory.used,
            max_memory: memory.limit,
            evicted_keys: info.get("evicted_keys").unwrap_or(0),
        });
        if self.health.get().fitness != Fitness::Fit {
            self.check_own_rights().await?;
        }
        Ok(info.numbered("db").map(|(db, _)| db).collect())
    }

    async fn fullest_memory(&self, total: Memory) -> Memory {
        let primaries = self.cluster().filter(|_| total.limit > 0).map_or_default(|it| it.primaries());
        let mut all = Vec::new();
        for (_, lanes) in primaries {
            let reply = lanes.shared(Lane::Small).call(&[b"INFO", b"memory"]).await;
            all.extend(Info::parse(&reply).as_ref().map(Memory::of));
        }
        all.into_iter().filter(|it| it.limit > 0).min_by_key(|it| it.limit.saturating_sub(it.used)).unwrap_or(total)
    }

    pub async fn check_own_rights(&self) -> Result<(), String> {
        let reply = self.run(&self.own(0), Entry::Function("missing_rights"), &[]).await;
        let lacking = frame::elements(&reply).filter_map(frame::bulk).find(|&name| name != b"multi" && name != b"exec");
        match frame::error_text(&reply) {
            Some(error) if !is_denial(&error) => return Err(error),
            Some(error) => self.judge(Some(error)),
            None => self.judge(lacking.map(|name| format!("the user lacks the ACL rule {}", self.acl_rule(name)))),
        }
        Ok(())
    }

    /// The rule that grants something that the script `missing_rights` named.
    pub fn acl_rule(&self, lacking: &[u8]) -> String {
        match lacking {
            b"keys" => format!("~{}*", self.settings.storage.prefix),
            command => format!("+{}", String::from_utf8_lossy(command)),
        }
    }

    /// Has the rights checked again at once.
    pub(super) fn doubt_fitness(&self) {
        if self.health.get().fitness == Fitness::Fit {
            self.health.update(|health| Health { fitness: Fitness::Unknown, ..health });
        }
        self.chores.wake_sweeper.notify_one();
    }

    fn judge(&self, problem: Option<String>) {
        let health = self.health.get();
        match &problem {
            Some(reason) if health.fitness != Fitness::Unfit => {
                tracing::warn!(reason, "not chunking: the credentials in upstream.url cannot run the janitor");
            }
            None if health.fitness == Fitness::Unfit => tracing::info!("chunking again: the janitor can run"),
            _ => {}
        }
        self.health.set(Health { fitness: if problem.is_some() { Fitness::Unfit } else { Fitness::Fit }, ..health });
    }
}

/// An error that waiting will not cure.
pub fn is_denial(error: &str) -> bool {
    ["NOAUTH", "NOPERM", "WRONGPASS", "ERR AUTH", "ERR unknown command"].iter().any(|start| error.starts_with(start))
}
