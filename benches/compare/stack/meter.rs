//! What some work costs a stack: time, CPU and memory.

use std::fs;
use std::time::{Duration, Instant};

use super::Stack;
use crate::figures::{Figure, Figures};
use crate::support::{MIB, Process, Redis};

pub struct Meter<'a> {
    stack: &'a Stack,
    operations: usize,
    elapsed: Duration,
    redis_cpu: Duration,
    proxy_cpu: Duration,
}

impl<'a> Meter<'a> {
    pub fn new(stack: &'a Stack) -> Self {
        Self { stack, operations: 0, elapsed: Duration::ZERO, redis_cpu: Duration::ZERO, proxy_cpu: Duration::ZERO }
    }

    /// Adds the cost of `work`, which tells how many operations it did.
    pub fn add(&mut self, work: impl FnOnce() -> usize) {
        let redis_cpu = || self.stack.servers().map(|redis| cpu_time(&redis.process)).sum::<Duration>();
        let proxy_cpu = || self.stack.proxy().map_or_default(cpu_time);
        let (redis_before, proxy_before, start) = (redis_cpu(), proxy_cpu(), Instant::now());
        self.operations += work();
        self.elapsed += start.elapsed();
        self.redis_cpu += redis_cpu() - redis_before;
        self.proxy_cpu += proxy_cpu() - proxy_before;
    }

    pub fn figures(&self) -> Figures {
        let per_operation = |cpu: Duration| cpu.as_secs_f64() * 1e6 / self.operations as f64;
        let mut figures = Figures::from([
            (Figure::Rate, self.operations as f64 / self.elapsed.as_secs_f64()),
            (Figure::RedisCpu, per_operation(self.redis_cpu)),
        ]);
        if let Some(proxy) = self.stack.proxy() {
            figures.insert(Figure::ProxyCpu, per_operation(self.proxy_cpu));
            figures.insert(Figure::ProxyMemory, proxy.peak_memory() as f64 / MIB as f64);
        }
        figures
    }
}

/// The time that the threads of a process have run. `/proc/PID/stat` would count it only in hundredths of a second.
pub fn cpu_time(process: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).expect("the process's threads");
    let stats = threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    let nanoseconds = stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum();
    assert!(nanoseconds > 0, "this kernel keeps no schedstat");
    Duration::from_nanos(nanoseconds)
}

/// The seconds that `work` takes, and in milliseconds the slowest event that Redis's latency monitor saw meanwhile.
pub fn time_and_stall(redis: &Redis, work: impl FnOnce()) -> [f64; 2] {
    let mut monitor = redis.client();
    monitor.run("CONFIG SET latency-monitor-threshold 1; LATENCY RESET");
    let start = Instant::now();
    work();
    let seconds = start.elapsed().as_secs_f64();
    let longest = monitor.call("LATENCY LATEST").items().iter().map(|event| event.items()[3].int()).max();
    [seconds, longest.unwrap_or(1) as f64]
}
