//! A blocking client that adds nothing of its own: no handshake, no retry, no reconnection.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use super::{Command, Reply, commands};

/// Long enough for a loaded machine, so that it only ever ends a hang.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp2,
    Resp3,
}

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Resp2, Self::Resp3];
}

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self { stream: BufReader::new(stream) })
    }

    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).expect("connect")
    }

    #[track_caller]
    pub fn speaking(mut self, protocol: Protocol) -> Self {
        if protocol == Protocol::Resp3 {
            assert_eq!(self.call("HELLO 3").field("proto"), &Reply::Int(3));
        }
        self
    }

    pub fn try_call(&mut self, command: impl Into<Command>) -> io::Result<Reply> {
        self.try_write(&command.into().encode())?;
        self.try_read()
    }

    #[track_caller]
    pub fn call(&mut self, command: impl Into<Command>) -> Reply {
        let command = command.into();
        self.write(&command.encode());
        match self.try_read() {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to {command:?}: {error}"),
        }
    }

    /// Calls a command that must answer `+OK`.
    #[track_caller]
    pub fn ok(&mut self, command: impl Into<Command>) {
        assert_eq!(self.call(command), Reply::ok());
    }

    /// Calls a command that must answer an error containing `part`.
    #[track_caller]
    pub fn fails(&mut self, command: impl Into<Command>, part: &str) {
        let reply = self.call(command);
        assert!(reply.is_error(part), "expected an error with {part:?}, got {reply:?}");
    }

    /// Writes every command before it reads any reply.
    #[track_caller]
    pub fn pipeline(&mut self, commands: &[Command]) -> Vec<Reply> {
        self.send_all(commands);
        self.read_many(commands.len())
    }

    /// Calls each command of a case (see [`commands`]), none of which may fail.
    #[track_caller]
    pub fn run(&mut self, case: &str) {
        for command in commands(case) {
            let reply = self.call(&command);
            assert!(!reply.is_error(""), "{command:?} answered {reply:?}");
        }
    }

    #[track_caller]
    pub fn send(&mut self, command: impl Into<Command>) {
        self.write(&command.into().encode());
    }

    #[track_caller]
    pub fn send_all(&mut self, commands: &[Command]) {
        self.write(&commands.iter().map(Command::encode).collect::<Vec<_>>().concat());
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.try_write(bytes).expect("write a request");
    }

    pub fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.stream)
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("read a reply")
    }

    #[track_caller]
    pub fn read_many(&mut self, count: usize) -> Vec<Reply> {
        (0..count).map(|_| self.try_read()).collect::<io::Result<_>>().expect("read the replies")
    }

    /// Whether neither a byte nor a close arrives for `duration`.
    pub fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.set_timeout(duration);
        let silent = self.stream.fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.set_timeout(TIMEOUT);
        silent
    }

    /// Waits for the peer's next move, and tells whether it was to close.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    /// Reads and drops what the peer still sends, and fails unless it then closes.
    #[track_caller]
    pub fn wait_until_closed(&mut self) {
        let outcome = io::copy(&mut self.stream, &mut io::sink()).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "not closed: {outcome:?}");
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.stream.get_ref().set_read_timeout(Some(timeout)).expect("set a timeout");
    }

    /// The socket, for reading or writing a value piece by piece.
    pub fn stream(&mut self) -> &mut BufReader<TcpStream> {
        &mut self.stream
    }

    /// One field of `INFO everything`.
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.call("INFO everything").text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// The sorted, distinct keys of a full SCAN with `options`.
    #[track_caller]
    pub fn scan(&mut self, options: &str) -> Vec<Vec<u8>> {
        let (mut cursor, mut keys) = ("0".to_owned(), Vec::new());
        loop {
            let page = self.call(Command::from("SCAN").with(&cursor).with(options));
            keys.extend(page.items()[1].items().iter().map(|key| key.bytes().to_vec()));
            cursor = page.items()[0].text();
            if cursor == "0" {
                keys.sort();
                keys.dedup();
                return keys;
            }
        }
    }
}
