//! SSUBSCRIBE. Each shard channel is subscribed to on its slot's node, and follows the slot when that moves.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;

use super::journey::Detour;
use super::line::{Line, kind_of};
use super::map::Node;
use super::route::{Aim, Reach};
use super::router::Router;
use crate::format::slot_of;
use crate::resp::{Protocol, Wire, frame};
use crate::upstream::Failure;

#[derive(Default)]
pub(super) struct Channels {
    subscribed: HashMap<Bytes, Rc<Line>>,
    /// At most one for each node.
    pub lines: Vec<Rc<Line>>,
    /// Their node has ended the subscription, since their slot has left.
    displaced: Vec<Bytes>,
}

impl Channels {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.subscribed.is_empty()
    }

    /// `None` for a confirmation, whose count is that of one node only.
    pub fn sift(&mut self, frame: Bytes) -> Option<Bytes> {
        let kind = kind_of(&frame);
        if kind.ends_with(b"unsubscribe") {
            self.displaced.extend(frame::elements(&frame).nth(1).and_then(frame::bulk).map(Bytes::copy_from_slice));
        }
        (!kind.ends_with(b"subscribe")).then_some(frame)
    }

    fn close_unused_lines(&mut self) {
        self.lines.retain(|line| Rc::strong_count(line) > 1);
    }
}

impl Router {
    /// As in Redis, one channel that is refused keeps the client from all.
    pub async fn subscribe_to_shards(&mut self, channels: &[Bytes]) -> Result<(), Failure> {
        let (mut joined, mut confirmations, mut messages) = (Vec::new(), Vec::new(), Vec::new());
        for channel in channels {
            if !self.channels.subscribed.contains_key(channel) {
                if let Err(refusal) = self.join(channel, &mut messages).await? {
                    for channel in &joined {
                        _ = self.leave(channel, &mut messages).await?;
                    }
                    messages.retain(|message| !joined.iter().any(|channel| is_about(message, channel)));
                    confirmations = vec![refusal];
                    break;
                }
                joined.push(channel.clone());
            }
            confirmations.push(self.confirmation(b"ssubscribe", channel));
        }
        confirmations.into_iter().chain(messages).for_each(|frame| self.answer(frame));
        Ok(())
    }

    pub async fn unsubscribe_from_shards(&mut self, raw: Bytes, args: &Vec<Bytes>) -> Result<(), Failure> {
        let all = || self.channels.subscribed.keys().cloned().collect();
        let channels: Vec<Bytes> = if args.len() > 1 { args[1..].to_vec() } else { all() };
        if channels.is_empty() {
            return self.run_on_own_line("sunsubscribe", raw, args).await;
        }
        for channel in channels {
            let mut messages = Vec::new();
            let outcome = self.leave(&channel, &mut messages).await?;
            messages.into_iter().for_each(|message| self.answer(message));
            match outcome {
                Ok(()) => self.answer(self.confirmation(b"sunsubscribe", &channel)),
                Err(refusal) => {
                    self.answer(refusal);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fails if a channel cannot follow its slot, so that the client subscribes again.
    pub async fn follow_displaced_channels(&mut self) -> Result<(), Failure> {
        while let Some(channel) = self.channels.displaced.pop() {
            let mut messages = Vec::new();
            if self.channels.subscribed.contains_key(&channel) {
                self.join(&channel, &mut messages).await?.map_err(|_| Failure::OutcomeUnknown)?;
            }
            messages.into_iter().for_each(|message| self.answer(message));
        }
        Ok(())
    }

    /// For a command that Redis answers differently to a subscriber.
    pub async fn ask_as_shard_subscriber(&mut self, raw: Bytes) -> Result<Vec<Bytes>, Failure> {
        let line = self.channels.lines.first().cloned().ok_or(Failure::OutcomeUnknown)?;
        Ok(line.exchange(raw).await?.into_iter().filter_map(|frame| self.channels.sift(frame)).collect())
    }

    pub async fn tell_channel_lines(&mut self, raw: &Bytes) -> Result<(), Failure> {
        for line in self.channels.lines.clone() {
            let mut messages = Vec::new();
            _ = self.ask(&line, raw.clone(), &mut messages).await?;
            messages.into_iter().for_each(|message| self.answer(message));
        }
        Ok(())
    }

    async fn join(&mut self, channel: &[u8], messages: &mut Vec<Bytes>) -> Result<Result<(), Bytes>, Failure> {
        let raw = Wire::of(&[b"SSUBSCRIBE", channel]).into_bytes();
        let mut journey = self.journey(Aim { slot: slot_of(channel), reach: Reach::WholeSlot });
        let outcome = loop {
            let line = self.channel_line(&journey.node);
            match self.ask(&line, raw.clone(), messages).await? {
                Ok(()) => {
                    self.channels.subscribed.insert(Bytes::copy_from_slice(channel), line);
                    break Ok(());
                }
                Err(error) if Detour::of(&error).is_none() => break Err(error),
                Err(detour) => {
                    if let Err(error) = self.go_on(&mut journey, &detour).await {
                        break Err(error);
                    }
                }
            }
        };
        self.channels.close_unused_lines();
        Ok(outcome)
    }

    async fn leave(&mut self, channel: &Bytes, messages: &mut Vec<Bytes>) -> Result<Result<(), Bytes>, Failure> {
        let line = self.channels.subscribed.get(channel).cloned();
        let line = line.unwrap_or_else(|| self.channel_line(&self.cluster.home()));
        let outcome = self.ask(&line, Wire::of(&[b"SUNSUBSCRIBE", channel]).into_bytes(), messages).await?;
        let outcome = outcome.or_else(|error| if Detour::of(&error).is_some() { Ok(()) } else { Err(error) });
        if outcome.is_ok() {
            self.channels.subscribed.remove(channel);
        }
        drop(line);
        self.channels.close_unused_lines();
        Ok(outcome)
    }

    /// The inner error is the node's.
    async fn ask(&mut self, line: &Line, raw: Bytes, messages: &mut Vec<Bytes>) -> Result<Result<(), Bytes>, Failure> {
        let mut outcome = Ok(());
        for frame in line.exchange(raw).await?.into_iter().filter_map(|frame| self.channels.sift(frame)) {
            if frame::is_error(&frame) {
                outcome = Err(frame);
            } else if kind_of(&frame) == b"smessage" {
                messages.push(frame);
            }
        }
        Ok(outcome)
    }

    fn channel_line(&mut self, node: &Node) -> Rc<Line> {
        let lines = &mut self.channels.lines;
        let known = lines.iter().find(|line| Rc::ptr_eq(&line.node, node)).cloned();
        known.unwrap_or_else(|| lines.push_mut(Line::open(node, &self.shards.identity)).clone())
    }

    fn confirmation(&self, kind: &[u8], channel: &[u8]) -> Bytes {
        let mut wire = Wire::default();
        wire.header(if self.shards.identity.protocol == Protocol::Resp3 { b'>' } else { b'*' }, 3);
        wire.bulk(kind);
        wire.bulk(channel);
        wire.header(b':', self.channels.subscribed.len());
        wire.into_bytes()
    }
}

fn is_about(message: &[u8], channel: &[u8]) -> bool {
    frame::elements(message).nth(1).and_then(frame::bulk) == Some(channel)
}
