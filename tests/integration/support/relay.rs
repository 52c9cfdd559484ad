//! A loopback TCP relay that holds back or cuts traffic, to open a race's window for as long as a test needs.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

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
    /// Traffic that contains these bytes waits, and so does what follows it on its connection.
    hold: Option<(Direction, Vec<u8>)>,
    held: usize,
    sockets: Vec<TcpStream>,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind the relay");
        let relay = Self { port: listener.local_addr().expect("an address").port(), shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.state().closed) {
                if let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) {
                    shared.spawn_pump(&near, &far, Direction::Requests);
                    shared.spawn_pump(&far, &near, Direction::Replies);
                    shared.state().sockets.extend([near, far]);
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

    /// Stops each connection's requests at the first read that contains `part`; an empty `part` stops them all.
    pub fn hold_requests(&self, part: impl AsRef<[u8]>) {
        self.shared.set_hold(Some((Direction::Requests, part.as_ref().to_vec())));
    }

    /// Like [`Self::hold_requests`], for replies.
    pub fn hold_replies(&self, part: impl AsRef<[u8]>) {
        self.shared.set_hold(Some((Direction::Replies, part.as_ref().to_vec())));
    }

    #[track_caller]
    pub fn wait_until_holding(&self) {
        eventually("the relay holds something back", || self.shared.state().held > 0);
    }

    pub fn resume(&self) {
        self.shared.set_hold(None);
    }

    /// Closes every open connection and drops what was held back. New connections work.
    pub fn cut(&self) {
        for socket in self.shared.state().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.resume();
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

    fn set_hold(&self, hold: Option<(Direction, Vec<u8>)>) {
        self.state().hold = hold;
        self.changed.notify_all();
    }

    fn spawn_pump(self: &Arc<Self>, from: &TcpStream, to: &TcpStream, direction: Direction) {
        let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().expect("clone a socket"));
        let shared = self.clone();
        thread::spawn(move || {
            let _ = to.set_nodelay(true);
            let mut buffer = vec![0; 64 << 10];
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                shared.wait_while_held(direction, &buffer[..len]);
                if to.write_all(&buffer[..len]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }

    fn wait_while_held(&self, direction: Direction, bytes: &[u8]) {
        let is_held = |state: &mut State| {
            state.hold.as_ref().is_some_and(|(held, part)| {
                *held == direction && (part.is_empty() || bytes.windows(part.len()).any(|window| window == part))
            })
        };
        let mut state = self.state();
        state.held += 1;
        self.changed.wait_while(state, is_held).expect("the relay's state").held -= 1;
    }
}
