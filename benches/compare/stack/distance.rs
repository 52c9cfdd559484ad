//! A loopback relay that adds a millisecond to every round trip, however much is in flight.
//!
//! It uses threads because tokio's timers are no finer than the delay itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::KIB;

const ONE_WAY: Duration = Duration::from_micros(500);
const PACKET_SIZE: usize = 256 * KIB;
/// More than loopback can move in `ONE_WAY`, so that the relay sets no window of its own.
const PACKETS_IN_FLIGHT: usize = 256;

pub struct Distance {
    port: u16,
    closed: Arc<AtomicBool>,
}

impl Distance {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind the relay");
        let distance = Self { port: listener.local_addr().expect("an address").port(), closed: Arc::default() };
        let closed = distance.closed.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst)) {
                if let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) {
                    carry(&near, &far).and(carry(&far, &near)).expect("relay a connection");
                }
            }
        });
        distance
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Distance {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the accepting thread, so that it ends. The others end with their connections.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn carry(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::sync_channel(PACKETS_IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; PACKET_SIZE];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if sender.send((Instant::now() + ONE_WAY, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, packet) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&packet).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
    Ok(())
}
