//! Leaves morsel's keys out of replies that list or count keys.

use std::time::Duration;

use bytes::Bytes;
use rand::seq::SliceRandom;

use super::Replies;
use crate::command::{Command, Treatment};
use crate::format::Namespace;
use crate::proxy::session::Closed;
use crate::resp::{Wire, frame};
use crate::store::{Entry, Manner};
use crate::upstream::Piece;

/// Many clients ask for INFO whenever they connect, and a slot that moves must not keep them out.
const INFO_PATIENCE: Duration = Duration::from_secs(2);

impl Replies<'_> {
    pub(super) async fn hide_keys(&mut self, command: &'static Command, first: Piece) -> Result<(), Closed> {
        let reply = self.whole(first).await?;
        let namespace = &self.session.proxy.store.namespace;
        let shown = match command.treatment {
            _ if frame::is_error(&reply) => None,
            Treatment::Info => self.recount(&reply).await,
            Treatment::Counts(_) if command.name == "dbsize" && self.session.proxy.store.cluster().is_some() => {
                Some(self.size_of_cluster(frame::integer(&reply).unwrap_or(0)).await)
            }
            Treatment::Counts(handler) => self.count_for_client(command, handler).await,
            _ if !frame::contains(&reply, namespace.reserved()) => None,
            _ if command.name == "keys" => Some(without_own_keys(&reply, namespace).1),
            _ => {
                let page: Vec<&[u8]> = frame::elements(&reply).collect();
                let [cursor, keys] = page[..] else { return Err(Closed) };
                Some([b"*2\r\n", cursor, &without_own_keys(keys, namespace).1].concat().into())
            }
        };
        self.emit(shown.unwrap_or(reply));
        Ok(())
    }

    async fn size_of_cluster(&self, total: i64) -> Bytes {
        match self.session.proxy.store.count_own_keys(self.session.db(), total, false).await {
            Ok([own, _]) => format!(":{}\r\n", (total - own).max(0)).into(),
            Err(error) => frame::error(error),
        }
    }

    /// For a user who may run DBSIZE or RANDOMKEY, but not the script that corrects them.
    async fn count_for_client(&self, command: &Command, handler: &'static str) -> Option<Bytes> {
        let store = &self.session.proxy.store;
        let (lanes, mut tags) = (store.own(self.session.db()), store.tags_of_primaries());
        tags.shuffle(&mut rand::rng());
        for tag in tags {
            let envelope =
                store.run_in(&lanes, tag, Entry::Handler(handler, Manner::default()), &[command.name.as_bytes()]).await;
            let reply = frame::elements(&envelope).nth(1).filter(|reply| !frame::is_error(reply))?;
            if !frame::is_nil(reply) {
                return Some(envelope.slice_ref(reply));
            }
        }
        Some(self.session.protocol().nil().into())
    }

    /// For each database, the number of morsel's keys, and of those with a TTL.
    async fn own_keys(&self, lines: &[Keyspace<'_>]) -> Option<Vec<[i64; 2]>> {
        let (store, mut counts) = (&self.session.proxy.store, Vec::new());
        if store.cluster().is_some() {
            for line in lines {
                let count = store.count_own_keys(line.db.parse().ok()?, line.keys, true);
                counts.push(tokio::time::timeout(INFO_PATIENCE, count).await.ok()?.ok()?);
            }
            return Some(counts);
        }
        let lanes = store.upkeep_lanes(&self.session.lanes());
        let databases: Vec<&[u8]> = lines.iter().map(|line| line.db.as_bytes()).collect();
        let reply = store.run(&lanes, Entry::Function("count_own_keys"), &databases).await;
        let pair = |pair| frame::elements(pair).filter_map(frame::integer).collect::<Vec<_>>().try_into().ok();
        frame::elements(&reply).map(pair).collect()
    }

    /// INFO with its keyspace lines corrected, if it has any.
    async fn recount(&self, reply: &[u8]) -> Option<Bytes> {
        let text = String::from_utf8_lossy(frame::bulk(reply)?);
        let lines: Vec<Keyspace> = text.lines().filter_map(Keyspace::parse).collect();
        lines.first()?;
        let mut counts = self.own_keys(&lines).await?.into_iter();
        let mut shown = String::with_capacity(text.len());
        for line in text.split_inclusive('\n') {
            let Some(Keyspace { db, keys, expires, rest }) = Keyspace::parse(line) else {
                shown.push_str(line);
                continue;
            };
            let [own, own_expiring] = counts.next()?;
            let (keys, expires) = (keys - own, (expires - own_expiring).max(0));
            if keys > 0 {
                shown.push_str(&format!("db{db}:keys={keys},expires={expires},{rest}"));
            }
        }
        Some(format!("{}{}\r\n{shown}\r\n", char::from(reply[0]), shown.len()).into())
    }
}

struct Keyspace<'a> {
    db: &'a str,
    keys: i64,
    expires: i64,
    rest: &'a str,
}

impl<'a> Keyspace<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (db, rest) = line.strip_prefix("db")?.split_once(":keys=")?;
        let (keys, rest) = rest.split_once(",expires=")?;
        let (expires, rest) = rest.split_once(',')?;
        Some(Self { db, keys: keys.parse().ok()?, expires: expires.parse().ok()?, rest })
    }
}

/// An array of keys without morsel's, and their number.
pub(super) fn without_own_keys(keys: &[u8], namespace: &Namespace) -> (usize, Bytes) {
    let shown: Vec<&[u8]> =
        frame::elements(keys).filter(|key| !frame::bulk(key).is_some_and(|key| namespace.owns(key))).collect();
    let mut wire = Wire::default();
    wire.header(b'*', shown.len());
    shown.iter().for_each(|key| wire.put(key));
    (shown.len(), wire.into_bytes())
}
