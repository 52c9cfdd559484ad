//! Bytes to send and the bytes that must come back, encoded beforehand so that the client costs little.

use crate::support::{Command, cmd};

#[derive(Clone, Default)]
pub struct Exchange {
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
    pub operations: usize,
}

impl Exchange {
    pub fn new(command: Command, reply: Vec<u8>) -> Self {
        Self { request: command.encode(), reply, operations: 1 }
    }

    pub fn set(key: &str, value: &[u8]) -> Self {
        Self::new(cmd!("SET", key, value), reply::ok())
    }

    pub fn get(key: &str, value: &[u8]) -> Self {
        Self::new(cmd!("GET", key), reply::bulk(value))
    }

    /// Adds a command to the same operation.
    pub fn and(mut self, command: Command, reply: Vec<u8>) -> Self {
        self.request.extend(command.encode());
        self.reply.extend(reply);
        self
    }
}

/// Joins every `depth` exchanges into one.
pub fn pipelined(exchanges: &[Exchange], depth: usize) -> Vec<Exchange> {
    let join = |mut batch: Exchange, next: &Exchange| {
        batch.request.extend(&next.request);
        batch.reply.extend(&next.reply);
        batch.operations += next.operations;
        batch
    };
    exchanges.chunks(depth).map(|batch| batch.iter().fold(Exchange::default(), join)).collect()
}

/// Replies in RESP2.
pub mod reply {
    pub fn ok() -> Vec<u8> {
        status("OK")
    }

    pub fn status(text: &str) -> Vec<u8> {
        format!("+{text}\r\n").into_bytes()
    }

    pub fn int(number: usize) -> Vec<u8> {
        format!(":{number}\r\n").into_bytes()
    }

    pub fn bulk(bytes: &[u8]) -> Vec<u8> {
        [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
    }

    pub fn array(items: &[Vec<u8>]) -> Vec<u8> {
        [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
    }
}
