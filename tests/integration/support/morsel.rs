//! The real `morsel serve`. Dropping it fails the test if it logged a warning, an error or a panic unannounced.

use std::io::Write;
use std::process::Command;

use tempfile::NamedTempFile;

use super::{Client, Port, Process, Redis, eventually};

/// Many tests make big collections on purpose.
const BIG_KEY_WARNING: &str = "big key: ";

pub struct MorselBuilder {
    command: Command,
    config: Option<NamedTempFile>,
    tolerated: Vec<String>,
}

impl MorselBuilder {
    /// Adds flags, such as `--chunk-size 64`.
    pub fn flags(mut self, flags: &str) -> Self {
        self.command.args(flags.split_whitespace());
        self
    }

    /// Gives a setting, such as `storage.grace`, through the environment.
    pub fn set(mut self, setting: &str, value: &str) -> Self {
        self.command.env(format!("MORSEL__{}", setting.replace('.', "__").to_uppercase()), value);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives a configuration file with this text.
    pub fn config(mut self, toml: &str) -> Self {
        let mut file = NamedTempFile::with_suffix(".toml").expect("a temporary file");
        file.write_all(toml.as_bytes()).expect("write the configuration");
        self.command.arg("--config").arg(file.path());
        self.config = Some(file);
        self
    }

    /// Lets warnings and errors that contain `part` pass. Nothing lets a panic pass.
    pub fn tolerate(mut self, part: &str) -> Self {
        self.tolerated.push(part.to_owned());
        self
    }

    /// Starts the process without waiting for it to serve.
    pub fn spawn(mut self) -> Morsel {
        let port = Port::reserve();
        if !self.command.get_args().any(|arg| arg == "--listen") {
            self.command.args(["--listen", &format!("127.0.0.1:{}", port.number())]);
        }
        Morsel { process: Process::spawn(&mut self.command), port, builder: self }
    }

    #[track_caller]
    pub fn start(self) -> Morsel {
        let mut morsel = self.spawn();
        morsel.process.wait_until_serving(morsel.port());
        morsel
    }
}

pub struct Morsel {
    pub process: Process,
    port: Port,
    builder: MorselBuilder,
}

impl Morsel {
    /// The binary, with no setting inherited from the environment.
    pub fn command() -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_morsel"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"MORSEL__")) {
            command.env_remove(name);
        }
        command
    }

    pub fn to(upstream_url: &str) -> MorselBuilder {
        let mut command = Self::command();
        command.args(["serve", "--upstream", upstream_url]);
        MorselBuilder { command, config: None, tolerated: vec![BIG_KEY_WARNING.to_owned()] }
    }

    pub fn before(redis: &Redis) -> MorselBuilder {
        Self::to(&redis.url())
    }

    /// Starts one with default settings.
    #[track_caller]
    pub fn start(redis: &Redis) -> Self {
        Self::before(redis).start()
    }

    /// Kills the process and starts it again on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        self.check_log();
        self.process = Process::spawn(&mut self.builder.command);
        self.process.wait_until_serving(self.port.number());
    }

    /// Replaces the text of the configuration file, sends SIGHUP, and waits until morsel logs what came of it.
    #[track_caller]
    pub fn reload(&mut self, toml: &str) {
        std::fs::write(self.builder.config.as_ref().expect("a configuration file"), toml).expect("write the file");
        let before = self.log().matches("reload").count();
        self.process.signal("HUP");
        eventually("morsel has read the file", || self.log().matches("reload").count() > before);
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    fn check_log(&self) {
        let is_complaint = |line: &str| line.contains("WARN") || line.contains("ERROR");
        let is_tolerated = |line: &str| self.builder.tolerated.iter().any(|part| line.contains(part));
        let log = self.log();
        let unexpected =
            log.lines().find(|line| line.contains("panicked") || is_complaint(line) && !is_tolerated(line));
        assert!(unexpected.is_none(), "morsel logged {unexpected:?} in:\n{log}");
    }
}

impl Drop for Morsel {
    fn drop(&mut self) {
        self.process.kill();
        if std::thread::panicking() {
            eprintln!("morsel's log:\n{}", self.log());
        } else {
            self.check_log();
        }
    }
}
