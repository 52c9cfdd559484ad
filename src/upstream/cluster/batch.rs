//! Sends the neighbours in a pipeline to their nodes together, and follows redirects.
//!
//! A batch is answered in full before the next is sent, and its redirected requests run again in their order. It ends
//! before a request that could overtake one that is turned away. So the requests for one key run in order.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::map::{Map, Node, endpoint};
use super::merge::Merge;
use super::route::{Aim, Reach, Route, route};
use super::router::{NO_LIMITS, Router, merge_outcomes};
use crate::command::{Args, Command};
use crate::format::slot_of;
use crate::resp::{Request, Scanned, Wire, frame};
use crate::upstream::{Failure, Link, Piece, Replies};

const MOST_IN_A_BATCH: usize = 1024;
/// How long a request waits for its slot to finish moving.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// One request to one node. Without an aim, it has no keys.
#[derive(Clone, Copy)]
struct Sent {
    aim: Option<Aim>,
    channel: usize,
}

enum Item {
    Whole(Sent, Range<usize>),
    /// With the number of each key's part.
    Split(Merge, Vec<(Sent, Bytes)>, Vec<usize>),
}

struct Channel {
    node: Node,
    link: Rc<Link>,
    replies: Replies,
}

/// How a node, or the link to it, says that a request has not run and may run elsewhere or later.
pub(super) enum Detour<'a> {
    Moved(u16),
    Ask(&'a str),
    Later,
    Unreachable,
}

impl<'a> Detour<'a> {
    #[inline]
    pub fn of(reply: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(reply.strip_prefix(b"-")?).ok()?.trim_ascii_end();
        match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["MOVED", slot, _] => slot.parse().ok().map(Self::Moved),
            ["ASK", _, address] => Some(Self::Ask(address)),
            ["TRYAGAIN", "Multiple", _] => Some(Self::Later),
            _ => Failure::is_not_sent(reply).then_some(Self::Unreachable),
        }
    }
}

/// One request's way from node to node.
pub(super) struct Journey {
    pub node: Node,
    /// ASKING must go first.
    pub is_asking: bool,
    aim: Aim,
    began: Instant,
    hops: u32,
}

impl Journey {
    pub fn new(aim: Aim, node: Node) -> Self {
        Self { node, is_asking: false, aim, began: Instant::now(), hops: 0 }
    }
}

impl Router {
    /// False if the first request must run alone.
    pub async fn run_batch(&mut self, map: &Map) -> Result<bool, Failure> {
        let (mut input, mut scanner) = (std::mem::take(&mut self.input), std::mem::take(&mut self.scanner));
        let (mut items, mut channels, mut at) = (Vec::with_capacity(32), Vec::new(), 0);
        let (mut closed, mut is_keyless) = (HashSet::<u16>::default(), None);
        while items.len() < MOST_IN_A_BATCH
            && let Ok(Scanned::Whole(length)) = scanner.scan(&mut input[at..], NO_LIMITS)
        {
            let request = Request { raw: &input[at..at + length], spans: scanner.spans() };
            let command = self.cluster.commands.find(request.at(0));
            let route = route(command, &request);
            // A PUBLISH must not overtake the write that it announces.
            if *is_keyless.get_or_insert(route == Route::Home) != (route == Route::Home) {
                break;
            }
            let is_closed = |aim: &Aim| !closed.is_empty() && closed.contains(&aim.slot);
            let mut send = |aim, raw: &[u8]| self.send(&mut channels, map, aim, raw);
            match route {
                Route::Home => items.push(Item::Whole(send(None, request.raw), at..at + length)),
                Route::Slot(aim) if !is_closed(&aim) => {
                    items.push(Item::Whole(send(Some(aim), request.raw), at..at + length));
                    closed.extend((aim.reach > Reach::OneKey).then_some(aim.slot));
                }
                Route::Split(merge) => {
                    let (parts, places) = split(command, &request);
                    if parts.iter().any(|(aim, _)| is_closed(aim)) {
                        break;
                    }
                    closed.extend(parts.iter().filter(|(aim, _)| aim.reach > Reach::OneKey).map(|(aim, _)| aim.slot));
                    let parts = parts.into_iter().map(|(aim, raw)| (send(Some(aim), &raw), raw)).collect();
                    items.push(Item::Split(merge, parts, places));
                }
                _ => break,
            }
            at += length;
        }
        let requests = input.split_to(at).freeze();
        (self.input, self.scanner) = (input, scanner);
        for item in items {
            match item {
                Item::Whole(sent, range) => {
                    let Channel { node, replies, .. } = &channels[sent.channel];
                    let first = replies.piece().await?;
                    match sent.aim.filter(|_| first.ends_reply && Detour::of(&first.bytes).is_some()) {
                        Some(aim) => {
                            let reply = Box::pin(self.follow(aim, node, requests.slice(range), first.bytes)).await;
                            self.answer(reply);
                        }
                        None => self.pass(first, replies).await?,
                    }
                }
                Item::Split(merge, parts, places) => {
                    let mut answers = Vec::with_capacity(parts.len());
                    for (Sent { aim, channel }, raw) in parts {
                        let Channel { node, replies, .. } = &channels[channel];
                        let reply = replies.next().await;
                        answers.push(match aim.filter(|_| Detour::of(&reply).is_some()) {
                            Some(aim) => Box::pin(self.follow(aim, node, raw, reply)).await,
                            None => reply,
                        });
                    }
                    self.answer(merge_outcomes(merge, &answers, &places));
                }
            }
        }
        Ok(at > 0)
    }

    #[inline]
    fn send(&mut self, channels: &mut Vec<Channel>, map: &Map, aim: Option<Aim>, raw: &[u8]) -> Sent {
        let home;
        let node = match aim.and_then(|aim| map.owner(aim.slot)) {
            Some(owner) => owner,
            None => {
                home = self.cluster.home();
                &home
            }
        };
        let channel = channels.iter().position(|it| Rc::ptr_eq(&it.node, node)).unwrap_or_else(|| {
            channels.push(Channel { node: node.clone(), link: self.link_to(node), replies: Replies::default() });
            channels.len() - 1
        });
        channels[channel].link.request_more(&channels[channel].replies, 1, |wire| wire.put(raw));
        Sent { aim, channel }
    }

    /// Hands on a reply as it arrives.
    #[inline]
    pub async fn pass(&mut self, mut piece: Piece, rest: &Replies) -> Result<(), Failure> {
        while !piece.ends_reply {
            self.hand_on(piece);
            piece = rest.piece().await?;
        }
        self.hand_on(piece);
        Ok(())
    }

    /// The true reply to a request that `node` has answered with a detour.
    async fn follow(&mut self, aim: Aim, node: &Node, raw: Bytes, mut reply: Bytes) -> Bytes {
        self.flush();
        let mut journey = Journey::new(aim, node.clone());
        while Detour::of(&reply).is_some() {
            if let Err(error) = self.go_on(&mut journey, &reply).await {
                return error;
            }
            reply = self.visit(&journey, 1, &raw).next().await;
        }
        reply
    }

    /// Sends `count` requests to the node that a journey has reached.
    pub fn visit(&mut self, journey: &Journey, count: usize, raw: &Bytes) -> Replies {
        let link = self.link_to(&journey.node);
        if journey.is_asking {
            link.request(1, |wire| wire.command(&[b"ASKING"]));
        }
        link.request(count, |wire| wire.share(raw.clone()))
    }

    /// Chooses the next node after a detour, or gives the client's error. No redirect ever reaches a client.
    pub async fn go_on(&self, journey: &mut Journey, detour: &Bytes) -> Result<(), Bytes> {
        let (cluster, was_asking) = (&self.cluster, std::mem::take(&mut journey.is_asking));
        let gives_up = |slot| frame::error(format_args!("TRYAGAIN morsel: slot {slot} is moving; nothing has run"));
        let owner = |slot| cluster.known_map()?.owner(slot).cloned();
        let is_here = |slot| owner(slot).is_none_or(|owner| Rc::ptr_eq(&owner, &journey.node));
        journey.hops += 1;
        let mut pauses = journey.hops > 3;
        match Detour::of(detour) {
            _ if journey.began.elapsed() > PATIENCE => return Err(gives_up(journey.aim.slot)),
            Some(Detour::Moved(slot)) => {
                journey.aim.slot = slot;
                let is_learned = cluster.learn_from(&journey.node, slot).await.is_ok();
                if is_learned && is_here(slot) && journey.aim.reach == Reach::WholeSlot {
                    // The script has run, and made this error itself.
                    return Err(frame::error(format_args!("ERR {}", frame::error_text(detour).unwrap_or_default())));
                }
            }
            Some(Detour::Ask(address)) if journey.aim.reach != Reach::WholeSlot && !was_asking => {
                let (host, port) = address.rsplit_once(':').unwrap_or_default();
                let port = port.parse().map_err(|_| gives_up(journey.aim.slot))?;
                journey.node = cluster.node(endpoint(host, port, journey.node.address()));
                journey.is_asking = true;
                return Ok(());
            }
            Some(Detour::Unreachable) => {
                if is_here(journey.aim.slot) {
                    cluster.refresh().await;
                }
                if was_asking || is_here(journey.aim.slot) {
                    return Err(detour.clone());
                }
            }
            _ => pauses = true,
        }
        if pauses {
            tokio::time::sleep((journey.began.elapsed() / 4).min(LONGEST_PAUSE)).await;
        }
        journey.node = owner(journey.aim.slot).unwrap_or_else(|| cluster.home());
        Ok(())
    }
}

/// The same command for each slot's keys, and the number of each key's part.
fn split(command: &Command, request: &Request<'_>) -> (Vec<(Aim, Bytes)>, Vec<usize>) {
    let width = if command.name == "mset" { 2 } else { 1 };
    let (mut parts, mut numbers) = (Vec::<(u16, Vec<usize>)>::new(), HashMap::default());
    let place = |at| {
        let slot = slot_of(request.at(at));
        let number = *numbers.entry(slot).or_insert(parts.len());
        if number == parts.len() {
            parts.push((slot, Vec::new()));
        }
        parts[number].1.extend(at..at + width);
        number
    };
    let places = command.keys.positions(request).map(place).collect();
    let part = |(slot, args): (u16, Vec<usize>)| {
        let mut wire = Wire::default();
        wire.header(b'*', 1 + args.len());
        [0].iter().chain(&args).for_each(|&at| wire.bulk(request.at(at)));
        (Aim { slot, reach: if args.len() == width { Reach::OneKey } else { Reach::Keys } }, wire.into_bytes())
    };
    (parts.into_iter().map(part).collect(), places)
}
