//! Sends the neighbours in a pipeline to their nodes together.
//!
//! A batch is answered in full before the next is sent, and its redirected requests run again in their order. It ends
//! before a request that could overtake one that is turned away. So the requests for one key run in order.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::journey::Detour;
use super::map::{Map, Node};
use super::merge::Merge;
use super::route::{Aim, Reach, Route, route};
use super::router::{NO_LIMITS, Router};
use crate::command::{Args, Command};
use crate::format::slot_of;
use crate::resp::{Request, Scanned, Wire};
use crate::upstream::{Failure, Link, Piece, Replies};

const MOST_IN_A_BATCH: usize = 1024;

/// One request to one node. Without an aim, it has no keys.
#[derive(Clone, Copy)]
struct Sent {
    aim: Option<Aim>,
    channel: u16,
}

enum Item {
    /// With its length. The requests of a batch follow one another.
    Whole(Sent, usize),
    Split(Box<Parts>),
}

struct Parts {
    merge: Merge,
    sent: Vec<(Sent, Bytes)>,
    /// The number of each key's part.
    places: Vec<usize>,
    length: usize,
}

/// The links that a batch has taken.
struct Channels {
    all: Vec<Channel>,
    /// For a place among the map's primaries, one in `all`.
    of_primary: Vec<Option<u16>>,
}

struct Channel {
    node: Node,
    link: Rc<Link>,
    replies: Replies,
}

impl Router {
    /// False if the first request must run alone.
    pub async fn run_batch(&mut self, map: &Map) -> Result<bool, Failure> {
        let (mut input, mut scanner) = (std::mem::take(&mut self.input), std::mem::take(&mut self.scanner));
        let mut channels = Channels { all: Vec::new(), of_primary: vec![None; map.primaries.len() + 1] };
        let (mut items, mut at) = (Vec::with_capacity(32), 0);
        let (mut closed, mut is_keyless) = (HashSet::<u16>::default(), None);
        let most = if self.caching().is_some() { 1 } else { MOST_IN_A_BATCH };
        while items.len() < most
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
            let is_held_back = matches!(route, Route::Slot(aim) if self.cluster.holds_back(aim));
            let mut send = |aim, raw: &[u8]| self.send(&mut channels, map, aim, raw);
            match route {
                Route::Home => items.push(Item::Whole(send(None, request.raw), length)),
                Route::Slot(aim) if !is_closed(&aim) && !is_held_back => {
                    items.push(Item::Whole(send(Some(aim), request.raw), length));
                    closed.extend((aim.reach > Reach::OneKey).then_some(aim.slot));
                }
                Route::Split(merge) => {
                    let (parts, places) = split(command, &request);
                    if parts.iter().any(|(aim, _)| is_closed(aim)) {
                        break;
                    }
                    closed.extend(parts.iter().filter(|(aim, _)| aim.reach > Reach::OneKey).map(|(aim, _)| aim.slot));
                    let sent = parts.into_iter().map(|(aim, raw)| (send(Some(aim), &raw), raw)).collect();
                    items.push(Item::Split(Box::new(Parts { merge, sent, places, length })));
                }
                _ => break,
            }
            at += length;
        }
        let requests = input.split_to(at).freeze();
        (self.input, self.scanner) = (input, scanner);
        let (count, channels, mut end) = (items.len(), channels.all, 0);
        for (number, item) in (1..).zip(items) {
            match item {
                Item::Whole(sent, length) => {
                    end += length;
                    let Channel { node, replies, .. } = &channels[usize::from(sent.channel)];
                    if self.gather_from(replies) {
                        continue;
                    }
                    if number == count && self.may_have_news() {
                        // It may be a command that blocks.
                        self.flush();
                        Box::pin(self.listen_until(poll_fn(|cx| replies.0.poll_ready(cx).map(drop)))).await?;
                    }
                    let first = replies.piece().await?;
                    match sent.aim.filter(|_| first.ends_reply && Detour::of(&first.bytes).is_some()) {
                        Some(aim) => {
                            let request = requests.slice(end - length..end);
                            let reply = Box::pin(self.follow(aim, node, request, first.bytes)).await;
                            self.answer(reply);
                        }
                        None => self.pass(first, replies).await?,
                    }
                }
                Item::Split(parts) => {
                    let Parts { merge, sent, places, length } = *parts;
                    end += length;
                    let mut answers = Vec::with_capacity(sent.len());
                    for (Sent { aim, channel }, raw) in sent {
                        let Channel { node, replies, .. } = &channels[usize::from(channel)];
                        let reply = replies.next().await;
                        answers.push(match aim.filter(|_| Detour::of(&reply).is_some()) {
                            Some(aim) => Box::pin(self.follow(aim, node, raw, reply)).await,
                            None => reply,
                        });
                    }
                    self.answer(merge.outcome(&answers, &places));
                }
            }
        }
        if at > 0 {
            self.end_caching();
        }
        Ok(at > 0)
    }

    #[inline(always)]
    fn send(&mut self, channels: &mut Channels, map: &Map, aim: Option<Aim>, raw: &[u8]) -> Sent {
        let place = aim.map_or(map.primaries.len(), |aim| map.place_of(aim.slot));
        let channel = *channels.of_primary[place].get_or_insert_with(|| self.channel_to(map, place, &mut channels.all));
        let Channel { link, replies, .. } = &channels.all[usize::from(channel)];
        self.repeat_caching(link);
        link.request_more(replies, 1, |wire| wire.put(raw));
        Sent { aim, channel }
    }

    /// A place past the primaries stands for the home node.
    fn channel_to(&mut self, map: &Map, place: usize, channels: &mut Vec<Channel>) -> u16 {
        let node = map.primaries.get(place).cloned().unwrap_or_else(|| self.cluster.home());
        channels.iter().position(|it| Rc::ptr_eq(&it.node, &node)).unwrap_or_else(|| {
            channels.push(Channel { link: self.link_to(&node), node, replies: Replies::default() });
            channels.len() - 1
        }) as u16
    }

    /// While the client is far behind, the rest of a long reply stays in its node.
    async fn await_room(&self, rest: &Replies) {
        rest.0.set_saturated(true);
        poll_fn(|cx| {
            // What comes all the same, since others wait behind it, must count against the client's limits.
            rest.0.oversee(cx.waker().clone());
            if self.state.borrow().is_paused(cx) && !rest.0.is_behind() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        rest.0.set_saturated(false);
    }

    /// Hands on a reply as it arrives.
    #[inline]
    async fn pass(&mut self, mut piece: Piece, rest: &Replies) -> Result<(), Failure> {
        while !piece.ends_reply {
            self.hand_on(piece);
            self.await_room(rest).await;
            piece = rest.piece().await?;
        }
        self.hand_on(piece);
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
