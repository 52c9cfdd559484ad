//! What clients must have in common to share a connection.

use bytes::Bytes;

use crate::resp::{Protocol, Wire};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: Option<Bytes>,
    pub password: Bytes,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub login: Option<Login>,
    pub db: u32,
    pub protocol: Protocol,
    /// The connection bears it, so that CLIENT LIST shows it.
    pub name: Option<Bytes>,
}

impl Login {
    pub fn authenticate(&self, wire: &mut Wire) {
        match &self.user {
            Some(user) => wire.command(&[b"AUTH", user, &self.password]),
            None => wire.command(&[b"AUTH", &self.password]),
        }
    }
}

impl Identity {
    /// A user of its own is the kind that is likely to have narrow rights.
    pub fn is_named_user(&self) -> bool {
        self.login.as_ref().and_then(|login| login.user.as_ref()).is_some_and(|user| user != "default")
    }

    /// The commands that make a new connection this identity's, and their number.
    pub(super) fn handshake(&self) -> (Wire, usize) {
        let mut wire = Wire::default();
        let version: &[u8] = if self.protocol == Protocol::Resp3 { b"3" } else { b"2" };
        let greets = self.protocol == Protocol::Resp3 || self.name.is_some();
        if let Some(login) = &self.login {
            login.authenticate(&mut wire);
        }
        // HELLO sets the name even for a user who may not run CLIENT.
        match &self.name {
            Some(name) => wire.command(&[b"HELLO", version, b"SETNAME", name]),
            None if greets => wire.command(&[b"HELLO", version]),
            None => {}
        }
        if self.db != 0 {
            wire.command(&[b"SELECT", self.db.to_string().as_bytes()]);
        }
        (wire, usize::from(self.login.is_some()) + usize::from(greets) + usize::from(self.db != 0))
    }
}
