//! twemproxy, whose binary is called nutcracker.

use std::fs;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::support::{Port, Process};

pub struct Twemproxy {
    pub process: Process,
    port: Port,
    _stats_port: Port,
    _config: NamedTempFile,
}

impl Twemproxy {
    pub fn start(upstreams: &[u16]) -> Self {
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let config = NamedTempFile::new().expect("a temporary file");
        let mut yaml = format!("bench:\n  redis: true\n  listen: 127.0.0.1:{}\n  servers:\n", port.number());
        yaml.extend(upstreams.iter().map(|upstream| format!("    - 127.0.0.1:{upstream}:1\n")));
        fs::write(&config, yaml).expect("write the configuration");
        let mut command = Command::new("nutcracker");
        command.arg("--conf-file").arg(config.path());
        command.args(["--stats-addr", "127.0.0.1", "--stats-port", &stats_port.number().to_string()]);
        let mut process = Process::spawn(&mut command);
        process.wait_until_serving(port.number());
        Self { process, port, _stats_port: stats_port, _config: config }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }
}
