//! Loopback ports that stay free until a child process binds them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

/// Below the kernel's ephemeral range, so that no outgoing connection takes the port in the meantime.
const FIRST: u32 = 20_000;
const COUNT: u32 = 10_000;

/// A reserved TCP port. The reservation is the UDP port of the same number, which other test processes see too.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id().wrapping_mul(613) % COUNT;
        let mut candidates = (0..COUNT).map(|_| FIRST + (start + NEXT.fetch_add(1, Ordering::Relaxed)) % COUNT);
        candidates.find_map(|number| Self::try_reserve(number as u16)).expect("a free port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // Probed by binding, which touches no other server.
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _reservation: reservation })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
