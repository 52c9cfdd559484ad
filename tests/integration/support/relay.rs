//! A loopback TCP relay that holds back or cuts traffic, to open a race's window for as long as a test needs.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use memchr::memmem;

use super::eventually;

pub struct Relay {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// With none, new connections are closed at once.
    target: Option<u16>,
    /// Traffic that contains these bytes waits, and so does what follows it on its connection.
    hold: Option<(Hold, Vec<u8>)>,
    held: usize,
    delay: Duration,
    /// Each connection's near and far socket.
    sockets: Vec<[TcpStream; 2]>,
    closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Requests,
    Replies,
    /// The request passes, and the replies from then on wait.
    Answers,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind the relay");
        let relay = Self { port: listener.local_addr().expect("an address").port(), shared: Arc::default() };
        relay.lead_to(Some(target));
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.state().closed) {
                let mut state = shared.state();
                if let Some(Ok(far)) = state.target.map(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port))) {
                    let asked = Arc::<AtomicBool>::default();
                    shared.spawn_pump(&near, &far, Hold::Requests, asked.clone());
                    shared.spawn_pump(&far, &near, Hold::Replies, asked);
                    state.sockets.push([near, far]);
                }
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Stops each connection at the first read that contains `part`; an empty `part` stops them all.
    pub fn hold(&self, hold: Hold, part: impl AsRef<[u8]>) {
        self.shared.set_hold(Some((hold, part.as_ref().to_vec())));
    }

    pub fn hold_requests(&self, part: impl AsRef<[u8]>) {
        self.hold(Hold::Requests, part);
    }

    pub fn hold_replies(&self, part: impl AsRef<[u8]>) {
        self.hold(Hold::Replies, part);
    }

    pub fn is_holding(&self) -> bool {
        self.shared.state().held > 0
    }

    #[track_caller]
    pub fn wait_until_holding(&self) {
        eventually("the relay holds something back", || self.is_holding());
    }

    pub fn resume(&self) {
        self.shared.set_hold(None);
    }

    /// Delays every read of up to 64 KiB, in both directions.
    pub fn delay(&self, delay: Duration) {
        self.shared.state().delay = delay;
    }

    /// Closes every open connection and drops what was held back. New connections work.
    pub fn cut(&self) {
        for socket in self.shared.state().sockets.drain(..).flatten() {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.resume();
    }

    /// Ends one direction of every open connection, and leaves the other open.
    pub fn half_close(&self, direction: Hold) {
        for sockets in &self.shared.state().sockets {
            let _ = sockets[usize::from(direction == Hold::Requests)].shutdown(Shutdown::Write);
        }
    }

    /// Sends new connections to another port, or closes them.
    pub fn lead_to(&self, target: Option<u16>) {
        self.shared.state().target = target;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.cut();
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the relay's state")
    }

    fn set_hold(&self, hold: Option<(Hold, Vec<u8>)>) {
        self.state().hold = hold;
        self.changed.notify_all();
    }

    /// `asked` tells a connection's replies that a request has passed whose answer is to be held.
    fn spawn_pump(self: &Arc<Self>, from: &TcpStream, to: &TcpStream, direction: Hold, asked: Arc<AtomicBool>) {
        let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().expect("clone a socket"));
        let shared = self.clone();
        thread::spawn(move || {
            let _ = to.set_nodelay(true);
            let mut buffer = vec![0; 64 << 10];
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                thread::sleep(shared.wait_while_held(direction, &buffer[..len], &asked));
                if to.write_all(&buffer[..len]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }

    /// Returns the delay.
    fn wait_while_held(&self, direction: Hold, bytes: &[u8], asked: &AtomicBool) -> Duration {
        let is_held = |state: &mut State| match &state.hold {
            Some((Hold::Answers, _)) if direction == Hold::Replies => asked.load(Ordering::SeqCst),
            Some((Hold::Answers, part)) => {
                asked.fetch_or(memmem::find(bytes, part).is_some(), Ordering::SeqCst);
                false
            }
            hold => {
                asked.store(false, Ordering::SeqCst);
                hold.as_ref().is_some_and(|(held, part)| *held == direction && memmem::find(bytes, part).is_some())
            }
        };
        let mut state = self.state();
        state.held += 1;
        let mut state = self.changed.wait_while(state, is_held).expect("the relay's state");
        state.held -= 1;
        state.delay
    }
}
