//! Passes on what arrives unasked for a client: messages, notifications, invalidations and MONITOR's lines.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::own::stays_on_its_node;
use super::router::Router;
use crate::upstream::{Failure, Replies};

const CHECK_PRIMARIES: Duration = Duration::from_millis(500);
/// After this many, the client's requests have their turn.
const MOST_IN_A_ROW: usize = 1024;

#[derive(Clone, Copy)]
enum Source {
    OwnLine,
    Listener,
    ShardChannels,
    Invalidations,
}

impl Router {
    #[inline]
    pub fn may_have_news(&self) -> bool {
        self.own.is_some() || self.tracking.is_some() || !self.channels.is_empty()
    }

    /// No reply that a node has given may still be on its way to the client.
    pub async fn listen_until(&mut self, event: impl Future<Output = ()>) -> Result<(), Failure> {
        let mut event = pin!(event);
        loop {
            let spans_primaries = self.tracking.is_some() || self.own.iter().any(|own| own.listeners.is_some());
            tokio::select! {
                biased;
                () = &mut event => return Ok(()),
                _ = poll_fn(|cx| self.poll_sources(cx)) => {}
                () = tokio::time::sleep(CHECK_PRIMARIES), if spans_primaries => {}
            }
            // While one is awaited, a reply may arrive that the next must not overtake.
            self.pass_some_news(1).await?;
        }
    }

    pub async fn pass_news(&mut self) -> Result<(), Failure> {
        self.pass_some_news(MOST_IN_A_ROW).await
    }

    /// Fails if any could be missed, so that the client begins again.
    async fn pass_some_news(&mut self, most: usize) -> Result<(), Failure> {
        if let Some(map) = self.cluster.known_map() {
            if self.own.iter().flat_map(|own| &own.listeners).any(|(then, _)| !then.has_primaries_of(&map)) {
                return Err(Failure::OutcomeUnknown);
            }
            self.tracking.iter_mut().try_for_each(|tracking| tracking.keep_up(map.clone()))?;
        }
        for _ in 0..most {
            let ready = self.sources().filter(|(_, heard)| heard.is_ready()).count();
            let chosen = self.sources().filter(|(_, heard)| heard.is_ready()).nth(rand::random_range(0..ready.max(1)));
            let Some((source, heard)) = chosen else { break };
            let frame = heard.whole().await?;
            let news = match source {
                Source::OwnLine => Some(frame),
                Source::Listener => Some(frame).filter(|frame| stays_on_its_node(frame)),
                Source::ShardChannels => self.channels.sift(frame),
                Source::Invalidations => self.in_own_protocol(frame),
            };
            news.into_iter().for_each(|news| self.answer(news));
        }
        self.flush();
        self.follow_displaced_channels().await?;
        self.flush();
        Ok(())
    }

    fn poll_sources(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.sources().any(|(_, heard)| heard.0.poll_ready(cx).is_ready()) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn sources(&self) -> impl Iterator<Item = (Source, &Replies)> {
        let own = self.own.iter().flat_map(|own| {
            let listeners = own.listeners.iter().flat_map(|(_, lines)| lines).map(|it| (Source::Listener, &it.heard));
            [(Source::OwnLine, &own.line.heard), (Source::Invalidations, &own.redirected)].into_iter().chain(listeners)
        });
        let channels = self.channels.lines.iter().map(|line| (Source::ShardChannels, &line.heard));
        own.chain(channels).chain(self.tracking.iter().map(|tracking| (Source::Invalidations, &tracking.pushes)))
    }
}
