//! What clients must have in common to share a connection.

use bytes::Bytes;
use secrecy::ExposeSecret;

use crate::resp::{Protocol, Wire};
use crate::settings::Credentials;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: Option<Bytes>,
    pub password: Bytes,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub login: Option<Login>,
    pub db: u32,
    /// The login under which the client chose `db`, if it has logged in again since: the new user may lack SELECT.
    pub selected_as: Option<Option<Login>>,
    pub protocol: Protocol,
}

impl From<Credentials> for Login {
    fn from(Credentials { user, password }: Credentials) -> Self {
        Self { user: user.map(Bytes::from), password: Bytes::copy_from_slice(password.expose_secret().as_bytes()) }
    }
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
        let (mut wire, mut count) = (Wire::default(), 0);
        let first = self.selected_as.as_ref().unwrap_or(&self.login);
        if let Some(login) = first {
            login.authenticate(&mut wire);
            count += 1;
        }
        if self.db != 0 {
            wire.command(&[b"SELECT", self.db.to_string().as_bytes()]);
            count += 1;
        }
        if let Some(login) = self.login.as_ref().filter(|_| *first != self.login) {
            login.authenticate(&mut wire);
            count += 1;
        }
        if self.protocol == Protocol::Resp3 {
            wire.command(&[b"HELLO", b"3"]);
            count += 1;
        }
        (wire, count)
    }
}
