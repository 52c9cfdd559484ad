//! Asks Sentinels where the primary is, and follows it.
//!
//! A Sentinel that is cut off from the others goes on naming the old primary. So all are asked, and the answer with the
//! highest configuration epoch holds.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{Identity, Link, Login, Replies, Target};
use crate::net::Address;
use crate::resp::{self, frame};
use crate::settings::SentinelGroup;

/// Announcements only hasten the next question, so one that is lost costs this long.
const ASK_AGAIN: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Claim {
    epoch: i64,
    primary: Address,
}

/// With the reason, if there is no claim.
type Answer = Result<Claim, String>;

pub(super) struct Sentinels {
    group: SentinelGroup,
    identity: RefCell<Identity>,
    /// Each Sentinel's latest; `None` until its first.
    answers: RefCell<Vec<Option<Answer>>>,
    current: RefCell<Option<Claim>>,
    started: Cell<bool>,
    news: Notify,
}

impl Sentinels {
    pub fn new(group: SentinelGroup, login: Option<Login>) -> Self {
        Self {
            answers: RefCell::new(vec![None; group.addresses.len()]),
            group,
            identity: Identity { login, ..Identity::default() }.into(),
            current: RefCell::default(),
            started: Cell::default(),
            news: Notify::new(),
        }
    }

    pub fn renew_login(&self, login: Option<Login>) {
        self.identity.borrow_mut().login = login;
    }

    /// While no Sentinel answers, this stays the last that they named.
    pub async fn primary(&self, target: &Rc<Target>) -> io::Result<Address> {
        if !self.started.replace(true) {
            (0..self.group.addresses.len()).for_each(|index| drop(spawn_local(follow(target.clone(), index))));
        }
        loop {
            if let Some(claim) = &*self.current.borrow() {
                return Ok(claim.primary.clone());
            }
            if let Some(reasons) = self.reasons() {
                return Err(io::Error::other(format!(
                    "no Sentinel names a primary for {}: {reasons}",
                    self.group.name
                )));
            }
            self.news.notified().await;
        }
    }

    /// `None` unless every Sentinel has failed.
    fn reasons(&self) -> Option<String> {
        let answers = self.answers.borrow();
        let reason = |(address, answer): (&Address, &Option<Answer>)| {
            Some(format!("{address} ({})", answer.as_ref()?.as_ref().err()?))
        };
        Some(self.group.addresses.iter().zip(&*answers).map(reason).collect::<Option<Vec<_>>>()?.join(", "))
    }

    async fn ask(&self, link: &Link) -> Answer {
        let name = self.group.name.as_bytes();
        // In mid-failover the first has the new epoch and the old address. The second has the new address.
        let replies = link.request(2, |wire| {
            wire.command(&[b"SENTINEL", b"MASTER", name]);
            wire.command(&[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name]);
        });
        let both = async { Ok((replies.checked().await?, replies.checked().await?)) };
        let (state, address) = timeout(PATIENCE, both)
            .await
            .map_err(|_| format!("no answer within {PATIENCE:?}"))?
            .map_err(|error: bytes::Bytes| super::cause_in(&error))?;
        claim_in(&state, &address).ok_or_else(|| "its answer is not a Sentinel's".to_owned())
    }

    fn hear(&self, target: &Target, index: usize, answer: Answer) {
        self.answers.borrow_mut()[index] = Some(answer);
        let chosen = choose(self.current.borrow().as_ref(), &self.answers.borrow());
        if let Some(chosen) = chosen {
            let former = self.current.replace(Some(chosen.clone())).map(|claim| claim.primary);
            if former.as_ref() != Some(&chosen.primary) {
                tracing::info!(primary = %chosen.primary, epoch = chosen.epoch, "the Sentinels name a primary");
                former.inspect(|_| target.cut_links());
            }
        }
        self.news.notify_waiters();
    }
}

/// The claim that replaces `current`, if any does.
fn choose(current: Option<&Claim>, answers: &[Option<Answer>]) -> Option<Claim> {
    let claims: Vec<&Claim> = answers.iter().flatten().flatten().collect();
    let newest = *claims.iter().max_by_key(|claim| claim.epoch)?;
    let holds = match current {
        None => claims.len() > answers.len() / 2 || answers.iter().all(Option::is_some),
        // Sentinels that were set up anew count from zero again.
        Some(current) => {
            newest.epoch > current.epoch || claims.len() == answers.len() && claims.iter().all(|it| *it == newest)
        }
    };
    holds.then(|| newest.clone())
}

fn claim_in(state: &[u8], address: &[u8]) -> Option<Claim> {
    let epoch = frame::elements(state).filter_map(frame::bulk).skip_while(|&field| field != b"config-epoch").nth(1)?;
    let mut parts = frame::elements(address).filter_map(frame::bulk).map(String::from_utf8_lossy);
    let primary = Address::Tcp { host: parts.next()?.into_owned(), port: parts.next()?.parse().ok()? };
    Some(Claim { epoch: resp::integer(epoch)?, primary })
}

/// Keeps one Sentinel's answer fresh.
async fn follow(target: Rc<Target>, index: usize) {
    let Some(sentinels) = target.sentinels() else { return };
    let sentinel = Rc::new(Target::fixed(target.connector.to(sentinels.group.addresses[index].clone())));
    loop {
        let [questions, announcements] = [(); 2].map(|()| Link::open(&sentinel, &sentinels.identity.borrow()));
        let heard = Replies::default();
        announcements.dedicate(Some(heard.0.clone()));
        announcements.request_more(&heard, 0, |wire| {
            wire.command(&[b"SUBSCRIBE", b"+switch-master", b"+promoted-slave"]);
        });
        loop {
            let answer = sentinels.ask(&questions).await;
            let has_failed = answer.is_err();
            sentinels.hear(&target, index, answer);
            if has_failed || matches!(timeout(ASK_AGAIN, heard.piece()).await, Ok(Err(_))) {
                break;
            }
        }
        sentinel.cut_links();
        sleep(ASK_AGAIN / 2).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(epoch: i64, port: u16) -> Claim {
        Claim { epoch, primary: Address::Tcp { host: "primary".into(), port } }
    }

    #[test]
    fn a_sentinel_that_is_behind_never_brings_a_deposed_primary_back() {
        let (old, new, silent) = (Some(Ok(claim(1, 1))), Some(Ok(claim(2, 2))), Some(Err(String::new())));
        assert_eq!(choose(None, &[old.clone(), None, None]), None);
        assert_eq!(choose(None, &[old.clone(), new.clone(), None]), Some(claim(2, 2)));
        assert_eq!(choose(Some(&claim(1, 1)), &[old.clone(), old.clone(), new]), Some(claim(2, 2)));
        assert_eq!(choose(Some(&claim(2, 2)), &[old.clone(), old.clone(), silent]), None);
        assert_eq!(choose(Some(&claim(2, 2)), &[old.clone(), old.clone(), old]), Some(claim(1, 1)));
    }
}
