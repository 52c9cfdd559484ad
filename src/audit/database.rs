//! A job's own connection to one database, and its way through the keys.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::{Error, Job, Result};
use crate::format::{MANIFEST_LEN, Manifest, Tag, Unreadable};
use crate::resp::{Wire, frame};
use crate::store::Entry;
use crate::upstream::{Lane, Lanes, Link};

/// About half a millisecond of SCAN.
const KEYS_A_PAGE: &[u8] = b"500";

pub(super) struct Database<'a> {
    pub job: &'a Job,
    pub number: u32,
    pub lanes: Rc<Lanes>,
    /// Never replaced, so that a lost connection cannot lose a WATCH unnoticed.
    link: OnceCell<Rc<Link>>,
    /// Its share of the job's progress.
    span: Range<u64>,
}

/// A walk through the keys. A key that is there throughout comes at least once.
pub(super) struct Pages<'a> {
    database: &'a Database<'a>,
    options: Vec<Vec<u8>>,
    /// `None` at the end.
    cursor: Option<u64>,
}

impl<'a> Database<'a> {
    pub fn open(job: &'a Job, number: u32, span: Range<u64>) -> Self {
        Self { job, number, lanes: job.store.own(number), link: OnceCell::new(), span }
    }

    /// For a few cheap commands, which are not worth a connection.
    pub fn shared(job: &'a Job, number: u32) -> Self {
        let database = Self::open(job, number, 0..0);
        Self { link: database.lanes.shared(Lane::Bulk).into(), ..database }
    }

    pub fn link(&self) -> &Link {
        self.link.get_or_init(|| {
            let link = self.lanes.borrow();
            // From Redis 7.2 on, this keeps the job from making keys look used. Older servers refuse it.
            link.request(1, |wire| wire.command(&[b"CLIENT", b"NO-TOUCH", b"ON"]));
            link
        })
    }

    pub async fn call(&self, args: &[&[u8]]) -> Result<Bytes> {
        checked(self.link().call(args).await)
    }

    /// Sends one command for each item, all at once. The replies may be errors.
    pub async fn each<T>(&self, items: &[T], mut write: impl FnMut(&mut Wire, &T)) -> Vec<Bytes> {
        let mut all = Vec::with_capacity(items.len());
        if !items.is_empty() {
            let replies = self.link().request(items.len(), |wire| items.iter().for_each(|item| write(wire, item)));
            while all.len() < items.len() {
                all.push(replies.next().await);
            }
        }
        all
    }

    /// A call of a function of the Lua library. The body goes along, so it works inside a transaction too.
    pub fn write_script(&self, wire: &mut Wire, tag: Tag, function: &'static str, args: &[&[u8]]) {
        self.job.store.write_call(wire, tag.at(self.number), Entry::Function(function), args);
    }

    pub async fn script(&self, tag: Tag, function: &'static str, args: &[&[u8]]) -> Result<Bytes> {
        checked(self.link().request(1, |wire| self.write_script(wire, tag, function, args)).next().await)
    }

    /// Runs a function on some of morsel's keys, those of one tag at a time.
    pub async fn script_on_own(&self, function: &'static str, keys: &[Bytes]) -> Result<Vec<Bytes>> {
        let (mut groups, mut replies) = (BTreeMap::<Tag, Vec<&[u8]>>::new(), Vec::new());
        keys.iter().for_each(|key| groups.entry(self.job.store.tag_of(key)).or_default().push(key));
        for (tag, keys) in groups {
            replies.push(self.script(tag, function, &keys).await?);
        }
        Ok(replies)
    }

    /// The keys in the job's scope, morsel's own among them.
    pub fn keys(&self) -> Pages<'_> {
        self.pages(self.job.scope.pattern.as_ref().map(|pattern| &pattern.0[..]))
    }

    pub fn strings(&self) -> Pages<'_> {
        self.of_type("string")
    }

    pub fn of_type(&self, name: &str) -> Pages<'_> {
        let mut pages = self.keys();
        pages.options.extend([b"TYPE".to_vec(), name.into()]);
        pages
    }

    pub fn own_keys(&self) -> Pages<'_> {
        let escaped = self.job.store.namespace.reserved().iter().flat_map(|&byte| [b'\\', byte]);
        self.pages(Some(&escaped.chain(*b"*").collect::<Vec<u8>>()))
    }

    fn pages(&self, pattern: Option<&[u8]>) -> Pages<'_> {
        let options = pattern.map_or_else(Vec::new, |pattern| vec![b"MATCH".to_vec(), pattern.to_vec()]);
        Pages { database: self, options, cursor: Some(0) }
    }

    /// Those of the keys that hold a manifest.
    pub async fn manifests(&self, keys: Vec<Bytes>) -> Result<Vec<(Bytes, std::result::Result<Manifest, Unreadable>)>> {
        let lengths = self.each(&keys, |wire, key| wire.command(&[b"STRLEN", key])).await;
        let mut likely = Vec::new();
        for (key, length) in keys.into_iter().zip(lengths) {
            if of_its_type(length)?.and_then(|length| frame::integer(&length)) == Some(MANIFEST_LEN as i64) {
                likely.push(key);
            }
        }
        let last = MANIFEST_LEN.to_string();
        let heads = self.each(&likely, |wire, key| wire.command(&[b"GETRANGE", key, b"0", last.as_bytes()])).await;
        let mut found = Vec::new();
        for (key, head) in likely.into_iter().zip(heads) {
            let decode = |head: Bytes| Manifest::decode(frame::bulk(&head)?, &self.job.store.namespace);
            found.extend(of_its_type(head)?.and_then(decode).map(|manifest| (key, manifest)));
        }
        Ok(found)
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
        let cursor = cursor.to_string();
        let head: [&[u8]; 4] = [b"SCAN", cursor.as_bytes(), b"COUNT", KEYS_A_PAGE];
        let command: Vec<&[u8]> = head.into_iter().chain(self.options.iter().map(Vec::as_slice)).collect();
        let reply = self.database.call(&command).await?;
        let [cursor, keys] = parts(&reply)?;
        let cursor = frame::bulk(cursor).and_then(|cursor| str::from_utf8(cursor).ok()?.parse().ok());
        self.cursor = Some(cursor.ok_or(Error::Unexpected)?).filter(|&cursor| cursor != 0);
        let keys = frame::elements(keys).filter_map(frame::bulk).map(|key| reply.slice_ref(key));
        Ok(Some(keys.partition(|key| !job.store.namespace.owns(key))))
    }
}

pub(super) fn checked(reply: Bytes) -> Result<Bytes> {
    match frame::error_text(&reply) {
        Some(error) => Err(Error::Redis(error.trim_start_matches("ERR morsel: ").to_owned())),
        None => Ok(reply),
    }
}

/// `None` if the key has been replaced by one of another type.
pub(super) fn of_its_type(reply: Bytes) -> Result<Option<Bytes>> {
    if reply.starts_with(b"-WRONGTYPE") { Ok(None) } else { checked(reply).map(Some) }
}

/// The elements of an array that must have `N`.
pub(super) fn parts<const N: usize>(reply: &[u8]) -> Result<[&[u8]; N]> {
    frame::elements(reply).collect::<Vec<_>>().try_into().map_err(|_| Error::Unexpected)
}

/// `None` for nil or a negative number, which is how Redis says that there is none.
pub(super) fn natural(reply: &[u8]) -> Option<u64> {
    frame::integer(reply)?.try_into().ok()
}

pub(super) fn naturals<const N: usize>(reply: &[u8]) -> Result<[u64; N]> {
    Ok(parts(reply)?.map(|part| natural(part).unwrap_or(0)))
}
