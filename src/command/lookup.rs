//! From a command's name, in any case, to its row.

use foldhash::HashMap;

use super::Command;
use super::table::{COMMANDS, MODULE, MODULE_FAMILIES, UNKNOWN};

/// Two names of one length up to this fold alike only if they are the same.
const FOLDS_EXACTLY: usize = 8;

pub struct Lookup(HashMap<u64, &'static Command>);

impl Default for Lookup {
    fn default() -> Self {
        let rows: HashMap<_, _> = COMMANDS.iter().map(|row| (fold(row.name.as_bytes()), row)).collect();
        assert_eq!(rows.len(), COMMANDS.len(), "two command names fold alike");
        Self(rows)
    }
}

impl Lookup {
    #[inline]
    pub fn find(&self, name: &[u8]) -> &'static Command {
        match self.0.get(&fold(name)) {
            Some(row) if row.name.len() == name.len() && name.len() <= FOLDS_EXACTLY => row,
            Some(row) if row.name.as_bytes().eq_ignore_ascii_case(name) => row,
            _ => unlisted(name),
        }
    }
}

/// The same for a name in any case.
#[inline]
fn fold(name: &[u8]) -> u64 {
    name.iter().take(32).fold(0, |sum: u64, byte| sum.rotate_left(8) ^ u64::from(byte.to_ascii_lowercase()))
}

#[cold]
fn unlisted(name: &[u8]) -> &'static Command {
    let family = memchr::memchr(b'.', name).map_or(&[][..], |dot| &name[..dot]);
    if MODULE_FAMILIES.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(family)) { &MODULE } else { &UNKNOWN }
}
