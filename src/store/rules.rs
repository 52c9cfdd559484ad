//! The slicing and sealing rules in force: this morsel's own, and those that others have recorded in Redis.
//!
//! A morsel that learned of a sliced key from an error would learn too late, in the middle of a transaction. So each
//! rule is recorded, every morsel looks at the record, and keys are converted only once the slowest must have seen it.
//! A rule is never forgotten: the keys that it sliced outlast a lost record, which is then written again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use tokio::time::{sleep, timeout};

use super::context::lua_pattern;
use super::health::is_denial;
use super::{Fitness, Store};
use crate::plan::Cover;
use crate::resp::{self, Wire, frame};
use crate::settings::{Mode, Rule, Settings};
use crate::upstream::Lane;

const POLL: Duration = Duration::from_secs(1);
const ADOPTION_MILLIS: i64 = 2500;
/// While there is something to wait for.
const SOON: Duration = Duration::from_millis(100);
/// A Redis that does not answer must not keep morsel from starting.
const FIRST_ANSWER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Rules {
    known: RefCell<Vec<Known>>,
    covers: RefCell<Rc<[Cover]>>,
    /// As `slice_limit` in `lua/slices/layout.lua` reads them.
    packed: RefCell<Vec<u8>>,
    /// Redis has not yet said which rules there are, so any key may be sliced.
    in_the_dark: Cell<bool>,
}

#[derive(Clone)]
struct Known {
    cover: Cover,
    /// The most elements of a plain collection, or `None` for a rule that seals strings.
    limit: Option<usize>,
    /// When it was first recorded, by Redis's clock.
    since: Option<i64>,
    is_ripe: bool,
}

impl Rules {
    #[inline]
    pub fn covers(&self) -> Rc<[Cover]> {
        self.covers.borrow().clone()
    }

    pub fn includes(&self, key: &[u8]) -> bool {
        self.covers.borrow().iter().any(|cover| cover.includes(key))
    }

    pub fn has_seals(&self) -> bool {
        self.known.borrow().iter().any(|rule| rule.limit.is_none())
    }

    pub fn may_be_sealed(&self, key: &[u8]) -> bool {
        self.known.borrow().iter().any(|rule| rule.limit.is_none() && rule.cover.includes(key))
    }

    /// Whether every morsel expects a sealed value in this key.
    pub(super) fn allows_seal(&self, key: &[u8]) -> bool {
        self.known.borrow().iter().any(|rule| rule.limit.is_none() && rule.is_ripe && rule.cover.includes(key))
    }

    /// The end of a script's context, but for its length.
    pub(super) fn packed(&self) -> std::cell::Ref<'_, Vec<u8>> {
        self.packed.borrow()
    }

    /// This morsel's own rules go first, and with its own limits.
    fn take_own(&self, settings: &Settings) {
        let slicing = own_rules(settings, |rule| rule.slice_limit().map(Some));
        let sealing = own_rules(settings, |rule| rule.seal().is_set().then_some(None));
        let (mut known, mut place) = (self.known.borrow_mut(), 0);
        for own in slicing.into_iter().chain(sealing) {
            let rule = match known.iter().position(|known| known.is_same(&own)) {
                Some(at) if at < place => continue,
                Some(at) => Known { limit: own.limit, ..known.remove(at) },
                None => own,
            };
            known.insert(place, rule);
            place += 1;
        }
    }

    fn adopt(&self, recorded: &[Known]) {
        let mut known = self.known.borrow_mut();
        for rule in recorded {
            match known.iter_mut().find(|known| known.is_same(rule)) {
                Some(known) => known.since = known.since.or(rule.since),
                None => known.push(rule.clone()),
            }
        }
    }

    fn publish(&self, may_slice: bool) {
        let (mut rules, mut packed) = (self.known.borrow().clone(), Vec::new());
        rules.retain(|rule| rule.limit.is_some());
        if self.in_the_dark.get() {
            let cover = Cover { pattern: "*".to_owned(), exceptions: Vec::new() };
            rules.push(Known { cover, limit: None, since: None, is_ripe: false });
        }
        for rule in &rules {
            let limit = rule.limit.filter(|_| may_slice && rule.is_ripe).map_or(f64::INFINITY, |limit| limit as f64);
            let exceptions = rule.cover.exceptions.iter().map(|glob| (-1.0, glob));
            for (limit, glob) in exceptions.chain([(limit, &rule.cover.pattern)]) {
                let pattern = lua_pattern(glob);
                packed.put_f64(limit);
                packed.put_u16(pattern.len() as u16);
                packed.put_slice(&pattern);
            }
        }
        self.packed.replace(packed);
        self.covers.replace(rules.into_iter().map(|rule| rule.cover).collect());
    }

    fn is_ripening(&self) -> bool {
        self.known.borrow().iter().any(|rule| rule.since.is_some() && !rule.is_ripe)
    }
}

/// The rules for which `limit_of` has an answer. Each of the others is an exception to those after it.
fn own_rules(settings: &Settings, limit_of: impl Fn(&Rule) -> Option<Option<usize>>) -> Vec<Known> {
    let (mut rules, mut exceptions) = (Vec::new(), Vec::new());
    for rule in &settings.rules {
        let cover = Cover { pattern: rule.pattern.clone(), exceptions: exceptions.clone() };
        match limit_of(rule) {
            Some(limit) => rules.push(Known { cover, limit, since: None, is_ripe: false }),
            None => exceptions.push(cover.pattern),
        }
    }
    rules
}

impl Known {
    fn is_same(&self, other: &Self) -> bool {
        self.cover == other.cover && self.limit.is_some() == other.limit.is_some()
    }

    /// The field and the value of its record. A sealing rule's field starts with an empty glob, and it has no limit.
    fn encode(&self, since: i64) -> (Bytes, String) {
        let globs = [&self.cover.pattern].into_iter().chain(&self.cover.exceptions).map(String::as_bytes);
        let globs: Vec<&[u8]> = self.limit.is_none().then_some(&b""[..]).into_iter().chain(globs).collect();
        (Wire::of(&globs).into_bytes(), self.limit.map_or(since.to_string(), |limit| format!("{since} {limit}")))
    }

    fn decode(field: &[u8], value: &[u8]) -> Option<Self> {
        let text = |glob| String::from_utf8(frame::bulk(glob)?.to_vec()).ok();
        let mut globs = frame::elements(field).map(text).collect::<Option<Vec<_>>>()?.into_iter().peekable();
        let mut numbers = value.split(|&byte| byte == b' ').map(resp::integer);
        let since = numbers.next()??;
        let limit = match globs.next_if(String::is_empty) {
            Some(_) => None,
            None => Some(usize::try_from(numbers.next()??).ok()?),
        };
        let cover = Cover { pattern: globs.next()?, exceptions: globs.collect() };
        Some(Self { cover, limit, since: Some(since), is_ripe: false })
    }
}

impl Store {
    fn may_slice(&self) -> bool {
        self.current().storage.mode == Mode::Chunk && self.health.get().fitness != Fitness::Unfit
    }

    /// Learns the recorded rules, and with `records`, writes those that are missing. The error is Redis's.
    pub async fn exchange_rules(&self, records: bool) -> Result<(), Bytes> {
        let rules = &self.rules;
        if self.health.get().fitness == Fitness::Unknown {
            _ = self.check_health().await;
        }
        rules.take_own(&self.current());
        let outcome = self.read_and_record(records && self.may_slice()).await;
        let is_answer = |error: &Bytes| frame::error_text(error).is_some_and(|text| is_denial(&text));
        if outcome.as_ref().err().is_none_or(is_answer) {
            rules.in_the_dark.set(false);
        }
        rules.publish(self.may_slice());
        outcome
    }

    async fn read_and_record(&self, records: bool) -> Result<(), Bytes> {
        let (link, key) = (self.own(0).shared(Lane::Small), self.namespace.rules());
        let ask = async |args: &[&[u8]]| link.request(1, |wire| wire.command(args)).checked().await;
        let (asked, reply) = (Instant::now(), ask(&[b"HGETALL", key.as_bytes()]).await?);
        self.distance.note(asked.elapsed());
        let fields: Vec<&[u8]> = frame::elements(&reply).filter_map(frame::bulk).collect();
        let recorded: Vec<Known> =
            fields.as_chunks().0.iter().filter_map(|[field, value]| Known::decode(field, value)).collect();
        self.rules.adopt(&recorded);
        self.rules.in_the_dark.set(false);
        let is_missing = |rule: &&Known| records && recorded.iter().all(|other| !other.is_same(rule));
        let missing: Vec<Known> = self.rules.known.borrow().iter().filter(is_missing).cloned().collect();
        if missing.is_empty() && !self.rules.is_ripening() {
            return Ok(());
        }
        let time = ask(&[b"TIME"]).await?;
        let mut parts = frame::elements(&time).filter_map(frame::bulk).filter_map(resp::integer);
        let now = parts.next().unwrap_or(0) * 1000 + parts.next().unwrap_or(0) / 1000;
        for rule in self.rules.known.borrow_mut().iter_mut() {
            // A time in the future comes from another server's clock.
            rule.since = rule.since.map(|since| since.min(now));
            rule.is_ripe |= rule.since.is_some_and(|since| now - since >= ADOPTION_MILLIS);
        }
        for rule in missing {
            let since = rule.since.unwrap_or(now);
            let (field, value) = rule.encode(since);
            ask(&[b"HSET", key.as_bytes(), &field, value.as_bytes()]).await?;
            self.rules.adopt(&[Known { since: Some(since), ..rule }]);
        }
        Ok(())
    }

    /// Records this morsel's rules, and waits until keys may be sliced under them.
    pub async fn establish_rules(&self) -> Result<(), Bytes> {
        self.exchange_rules(true).await?;
        if self.may_slice() && self.rules.is_ripening() {
            tracing::info!("waiting for every morsel to adopt a new rule");
        }
        while self.may_slice() && self.rules.is_ripening() {
            sleep(SOON).await;
            self.exchange_rules(true).await?;
        }
        Ok(())
    }

    /// For a dry run: takes every rule as in force, and writes nothing.
    pub async fn assume_rules(&self) -> Result<(), Bytes> {
        let outcome = self.exchange_rules(false).await;
        self.rules.known.borrow_mut().iter_mut().for_each(|rule| rule.is_ripe = true);
        self.rules.publish(true);
        outcome
    }

    /// Before the first client. Until Redis has answered, every hash and set is treated with care.
    pub async fn learn_rules(&self) {
        self.rules.in_the_dark.set(true);
        self.rules.take_own(&self.current());
        self.rules.publish(false);
        if let Ok(Ok(())) = timeout(FIRST_ANSWER, self.exchange_rules(true)).await
            && self.rules.is_ripening()
        {
            _ = timeout(Duration::from_millis(ADOPTION_MILLIS as u64) + POLL, self.establish_rules()).await;
        }
    }

    /// Never returns.
    pub async fn follow_rules(&self) {
        loop {
            sleep(if self.rules.in_the_dark.get() { SOON } else { POLL }).await;
            _ = self.exchange_rules(true).await;
        }
    }

    /// After a database was emptied, or swapped with database 0.
    pub async fn keep_rules(&self, db: u32) {
        if self.rules.known.borrow().is_empty() {
            return;
        }
        if db == 0 {
            _ = self.exchange_rules(true).await;
        } else {
            self.own(db).shared(Lane::Small).call(&[b"UNLINK", self.namespace.rules().as_bytes()]).await;
        }
    }
}
