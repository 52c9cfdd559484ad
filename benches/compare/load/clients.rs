//! Many connections on one thread, each going through a routine and comparing every byte of its replies.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::{Exchange, reply};
use crate::figures::Figures;
use crate::stack::{Meter, Stack};
use crate::support::{KIB, cmd};

/// Only there to end a hang.
const TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_READ: usize = 256 * KIB;

/// What one connection does. Only `timed` is measured.
#[derive(Default)]
pub struct Routine {
    pub setup: Vec<Exchange>,
    /// Goes before each pass through `timed`, for commands that use up their keys.
    pub refill: Vec<Exchange>,
    pub timed: Vec<Exchange>,
}

pub struct Clients {
    connections: Vec<Connection>,
    runtime: Runtime,
}

impl Clients {
    pub fn measure(stack: &Stack, routines: &[Arc<Routine>], duration: Duration) -> Figures {
        Self::set_up(stack.port, routines).run(stack, duration)
    }

    /// Opens a connection for each routine, and goes through its setup.
    pub fn set_up(port: u16, routines: &[Arc<Routine>]) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        // One at a time, or thousands would overflow the server's backlog.
        let connections = routines.iter().map(|routine| runtime.block_on(Connection::open(port, routine))).collect();
        let mut clients = Self { connections, runtime };
        clients.perform(|routine| &routine.setup, None);
        clients
    }

    pub fn run(mut self, stack: &Stack, duration: Duration) -> Figures {
        let (mut meter, deadline) = (Meter::new(stack), Instant::now() + duration);
        let refills = self.connections.iter().any(|connection| !connection.routine.refill.is_empty());
        loop {
            self.perform(|routine| &routine.refill, None);
            meter.add(|| self.perform(|routine| &routine.timed, (!refills).then_some(deadline)));
            if Instant::now() >= deadline {
                return meter.figures();
            }
        }
    }

    /// Takes every connection through a part of its routine, once or until a deadline, and counts the operations.
    fn perform(&mut self, part: fn(&Routine) -> &[Exchange], deadline: Option<Instant>) -> usize {
        let mut tasks = JoinSet::new();
        for mut connection in self.connections.drain(..) {
            let task = async move {
                let (routine, mut operations) = (connection.routine.clone(), 0);
                let count = if deadline.is_some() { usize::MAX } else { part(&routine).len() };
                for exchange in part(&routine).iter().cycle().take(count) {
                    connection.exchange(exchange).await;
                    operations += exchange.operations;
                    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        break;
                    }
                }
                (connection, operations)
            };
            tasks.spawn_on(task, self.runtime.handle());
        }
        let (connections, operations): (_, Vec<_>) = self.runtime.block_on(tasks.join_all()).into_iter().unzip();
        self.connections = connections;
        operations.into_iter().sum()
    }
}

struct Connection {
    stream: TcpStream,
    routine: Arc<Routine>,
    buffer: Vec<u8>,
}

impl Connection {
    async fn open(port: u16, routine: &Arc<Routine>) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.expect("connect");
        stream.set_nodelay(true).expect("set TCP_NODELAY");
        let longest_reply = routine.timed.iter().map(|exchange| exchange.reply.len()).max().unwrap_or(0);
        let buffer = vec![0; longest_reply.clamp(KIB, LONGEST_READ)];
        let mut connection = Self { stream, routine: routine.clone(), buffer };
        connection.exchange(&Exchange::new(cmd!("PING"), reply::status("PONG"))).await;
        connection
    }

    async fn exchange(&mut self, exchange: &Exchange) {
        let (mut reader, mut writer) = self.stream.split();
        let check_reply = async {
            let mut expected = exchange.reply.as_slice();
            while !expected.is_empty() {
                let len = reader.read(&mut self.buffer).await?;
                let received = &self.buffer[..len];
                expected = match expected.strip_prefix(received) {
                    _ if len == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Some(rest) => rest,
                    None => return Err(mismatch(received, expected)),
                };
            }
            Ok(())
        };
        let both = async { tokio::try_join!(biased; writer.write_all(&exchange.request), check_reply) };
        if let Err(error) = tokio::time::timeout(TIMEOUT, both).await.unwrap_or_else(|late| Err(late.into())) {
            panic!("{}: {error}", excerpt(&exchange.request));
        }
    }
}

fn mismatch(received: &[u8], expected: &[u8]) -> io::Error {
    let same = received.iter().zip(expected).take_while(|(received, expected)| received == expected).count();
    io::Error::other(format!("got {} in place of {}", excerpt(&received[same..]), excerpt(&expected[same..])))
}

fn excerpt(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes[..bytes.len().min(120)].escape_ascii())
}
