//! A walk through the keys of one database. A key that is there throughout comes at least once.

use bytes::Bytes;

use super::database::Database;
use super::replies::parts;
use super::{Error, Result};
use crate::glob;
use crate::resp::frame;

/// About half a millisecond of SCAN.
const KEYS_A_PAGE: &[u8] = b"500";

pub(super) struct Pages<'a> {
    database: &'a Database<'a>,
    pattern: Option<Vec<u8>>,
    kind: Option<&'static str>,
    /// `None` at the end.
    cursor: Option<u64>,
}

impl Database<'_> {
    /// The keys in the job's scope, morsel's own among them.
    pub fn keys(&self) -> Pages<'_> {
        let pattern = self.job.scope.pattern.as_ref().map(|pattern| pattern.0.clone());
        Pages { database: self, pattern, kind: None, cursor: Some(0) }
    }

    pub fn strings(&self) -> Pages<'_> {
        self.of_type("string")
    }

    pub fn of_type(&self, name: &'static str) -> Pages<'_> {
        Pages { kind: Some(name), ..self.keys() }
    }

    pub fn own_keys(&self) -> Pages<'_> {
        let escaped = self.job.store.namespace.reserved().iter().flat_map(|&byte| [b'\\', byte]);
        Pages { pattern: Some(escaped.chain(*b"*").collect()), ..self.keys() }
    }
}

impl Pages<'_> {
    /// The next keys that are not morsel's own.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>> {
        Ok(self.next_with_own().await?.map(|(keys, _)| keys))
    }

    /// The next keys: the clients', and morsel's own.
    pub async fn next_with_own(&mut self) -> Result<Option<(Vec<Bytes>, Vec<Bytes>)>> {
        let Database { job, span, .. } = self.database;
        let Some(cursor) = self.cursor else {
            job.progress.done.set(span.end);
            return Ok(None);
        };
        // A cursor counts through the table with its bits reversed.
        let share = cursor.reverse_bits() as f64 / u64::MAX as f64;
        let share = job.store.cluster().and_then(|it| it.known_map()).map_or(share, |map| map.scanned(cursor));
        job.progress.done.set(span.start + ((span.end - span.start) as f64 * share) as u64);
        job.rest().await?;
        let (next, keys) = match if cursor == 0 { self.look_up().await } else { None } {
            Some(keys) => (0, keys),
            None => self.scan(cursor).await?,
        };
        self.cursor = Some(next).filter(|&next| next != 0);
        Ok(Some(keys.into_iter().partition(|key| !job.store.namespace.owns(key))))
    }

    /// All that there is to find, if the pattern names one key and the user may ask for its type.
    async fn look_up(&self) -> Option<Vec<Bytes>> {
        let key = glob::literal(self.pattern.as_ref()?)?;
        let reply = self.database.link().call(&[b"TYPE", &key]).await;
        let kind = reply.strip_prefix(b"+")?.trim_ascii_end();
        let is_wanted = self.kind.map_or(kind != b"none", |wanted| kind == wanted.as_bytes());
        Some(if is_wanted { vec![key.into()] } else { Vec::new() })
    }

    async fn scan(&self, cursor: u64) -> Result<(u64, Vec<Bytes>)> {
        let cursor = cursor.to_string();
        let mut command: Vec<&[u8]> = vec![b"SCAN", cursor.as_bytes(), b"COUNT", KEYS_A_PAGE];
        command.extend(self.pattern.iter().flat_map(|pattern| [&b"MATCH"[..], pattern]));
        command.extend(self.kind.iter().flat_map(|kind| [b"TYPE", kind.as_bytes()]));
        let reply = self.database.call(&command).await?;
        let [next, keys] = parts(&reply)?;
        let next = frame::bulk(next).and_then(|next| str::from_utf8(next).ok()?.parse().ok());
        let keys = frame::elements(keys).filter_map(frame::bulk).map(|key| reply.slice_ref(key));
        Ok((next.ok_or(Error::Unexpected)?, keys.collect()))
    }
}
