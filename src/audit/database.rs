//! A job's own connection to one database.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::replies::{checked, is_closed_key, natural, of_its_type};
use super::{Error, Job, Result};
use crate::format::{MANIFEST_LEN, Manifest, Tag, Unreadable};
use crate::resp::{Wire, frame};
use crate::store::{Entry, Eviction};
use crate::upstream::{Lane, Lanes, Link};

/// A key that holds a manifest takes less than this, beside its name.
const MOST_MANIFEST_MEMORY: u64 = 512;

pub(super) struct Database<'a> {
    pub job: &'a Job,
    pub number: u32,
    pub lanes: Rc<Lanes>,
    /// Never replaced, so that a lost connection cannot lose a WATCH unnoticed.
    link: OnceCell<Rc<Link>>,
    /// Its share of the job's progress.
    pub span: Range<u64>,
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
        if items.is_empty() {
            return Vec::new();
        }
        let replies = self.link().request(items.len(), |wire| items.iter().for_each(|item| write(wire, item)));
        replies.take(items.len()).await
    }

    /// A call of a function of the Lua library. The body goes along, so it works inside a transaction too.
    pub fn write_script(&self, wire: &mut Wire, tag: Tag, function: &'static str, args: &[&[u8]]) {
        self.job.store.write_call(wire, tag.at(self.number), Entry::Function(function), args);
    }

    pub async fn script(&self, tag: Tag, function: &'static str, args: &[&[u8]]) -> Result<Bytes> {
        self.scripts(function, &[(tag, args)]).await?.pop().ok_or(Error::Unexpected)
    }

    /// For a function that may free values, and so the parts of spread ones.
    pub async fn chore(&self, tag: Tag, function: &'static str, args: &[&[u8]]) -> Result<Bytes> {
        checked(self.job.store.run_chore(&self.lanes, tag, function, args).await)
    }

    /// Makes several calls of a function at once, in no certain order.
    pub async fn scripts<'b>(
        &self,
        function: &'static str,
        calls: &[(Tag, impl AsRef<[&'b [u8]]>)],
    ) -> Result<Vec<Bytes>> {
        let (store, entry) = (&self.job.store, Entry::Function(function));
        let by_sha = |wire: &mut Wire, (tag, args): &(Tag, _)| {
            store.write_script(wire, tag.at(self.number), entry, (false, false), AsRef::<[&[u8]]>::as_ref(args));
        };
        let mut replies = self.each(calls, by_sha).await;
        for (reply, (tag, args)) in replies.iter_mut().zip(calls) {
            // A user for `scan` may have EVAL alone.
            if reply.starts_with(b"-NOSCRIPT") || reply.starts_with(b"-NOPERM") {
                let with_body = |wire: &mut Wire| self.write_script(wire, *tag, function, args.as_ref());
                *reply = self.link().request(1, with_body).next().await;
            }
        }
        replies.into_iter().map(checked).collect()
    }

    /// Runs a function on some of morsel's keys, once for those of each tag.
    pub async fn script_on_own(&self, function: &'static str, keys: &[Bytes]) -> Result<Vec<Bytes>> {
        let mut groups = BTreeMap::<Tag, Vec<&[u8]>>::new();
        keys.iter().for_each(|key| groups.entry(self.job.store.tag_of(key)).or_default().push(key));
        self.scripts(function, &Vec::from_iter(groups)).await
    }

    /// Those of the keys that hold a manifest.
    pub async fn manifests(&self, keys: Vec<Bytes>) -> Result<Vec<(Bytes, std::result::Result<Manifest, Unreadable>)>> {
        let keys = self.without_large(keys).await;
        let lengths = self.each(&keys, |wire, key| wire.command(&[b"STRLEN", key])).await;
        let mut likely = Vec::new();
        for (key, length) in keys.into_iter().zip(lengths).filter(|(_, length)| !is_closed_key(length)) {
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

    /// SCAN also gives the keys of other tenants.
    pub async fn without_closed(&self, keys: &[Bytes]) -> Vec<Bytes> {
        let types = self.each(keys, |wire, key| wire.command(&[b"TYPE", key])).await;
        keys.iter().zip(types).filter(|(_, reply)| !is_closed_key(reply)).map(|(key, _)| key.clone()).collect()
    }

    /// Before Redis 7.2, STRLEN makes a key look used, which would upset the order of eviction. MEMORY USAGE does not.
    async fn without_large(&self, keys: Vec<Bytes>) -> Vec<Bytes> {
        if self.job.store.health.get().eviction == Eviction::Never {
            return keys;
        }
        let sizes = self.each(&keys, |wire, key| wire.command(&[b"MEMORY", b"USAGE", key])).await;
        let is_small = |(key, size): &(Bytes, Bytes)| natural(size) < Some(MOST_MANIFEST_MEMORY + 2 * key.len() as u64);
        keys.into_iter().zip(sizes).filter(is_small).map(|(key, _)| key).collect()
    }
}
