//! A morsel with its admin port, and a minimal HTTP client for it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;

use crate::support::{Client, Morsel, MorselBuilder, Port, Redis, eventually};

pub struct Watched {
    pub morsel: Morsel,
    pub admin: Port,
}

impl Watched {
    pub fn start(redis: &Redis, configure: impl FnOnce(MorselBuilder) -> MorselBuilder) -> Self {
        let admin = Port::reserve();
        let morsel = Morsel::before(redis).short_grace().flags(&format!("--admin 127.0.0.1:{}", admin.number()));
        Self { morsel: configure(morsel).start(), admin }
    }

    pub fn client(&self) -> Client {
        self.morsel.client()
    }

    /// The status and the body. `head` is the request up to its last line break.
    pub fn ask(&self, head: &str) -> (u16, String) {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.admin.number())).expect("connect");
        socket.write_all(format!("{head}\r\n").as_bytes()).expect("send the request");
        let mut response = String::new();
        socket.read_to_string(&mut response).expect("read the response");
        let (head, body) = response.split_once("\r\n\r\n").expect("a head");
        (head[9..12].parse().expect("a status"), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n"))
    }

    pub fn keys(&self) -> Value {
        serde_json::from_str(&self.get("/keys.json").1).expect("JSON")
    }

    /// One series, named without `morsel_`, with its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (start, metrics) = (format!("morsel_{series} "), self.get("/metrics").1);
        metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    #[track_caller]
    pub fn reaches(&self, series: &str, value: f64) {
        eventually(&format!("{series} is {value}"), || self.metric(series) == Some(value));
    }
}
