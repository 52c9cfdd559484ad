//! morsel before a real Redis Cluster. The keys `b`, `c` and `a` are on the first, second and third shard.

mod changes;
mod channels;
mod commands;
mod connections;
mod pipelines;
mod tools;
mod tracking;

use crate::support::*;

/// Fields drop in order, so morsel never sees its cluster go.
struct Sharded {
    morsel: Morsel,
    cluster: Cluster,
}

impl Sharded {
    fn start() -> Self {
        let cluster = Cluster::start();
        Self { morsel: cluster.morsel().start(), cluster }
    }

    /// Runs each case on a plain server too, in both protocols, and compares all that its first client hears.
    /// The commands after a `|` are those of a second client, up to the next. A first client's `CLIENT ID` is `$id`.
    #[track_caller]
    fn assert_hears_as_from_one_server(&self, cases: &[&str]) {
        let oracle = Redis::start();
        for (case, protocol) in cases.iter().flat_map(|case| Protocol::BOTH.map(|protocol| (case, protocol))) {
            let [mut expected, mut actual] = [oracle.port(), self.morsel.port()].map(|port| {
                let [mut first, mut second] = [(); 2].map(|()| Client::connect(port).speaking(protocol));
                second.ok("FLUSHALL");
                let id = first.call("CLIENT ID").int().to_string();
                (first, second, id)
            });
            for (number, turn) in case.split('|').enumerate() {
                let act = |(first, second, id): &mut (Client, Client, String)| {
                    let commands = commands(&turn.replace("$id", id));
                    if number % 2 == 1 {
                        return second.pipeline(&commands);
                    }
                    first.send_all(&commands);
                    Vec::new()
                };
                assert_eq!(act(&mut actual), act(&mut expected), "{turn} in {case}, {protocol:?}");
                let mut heard = until_pong(&mut expected.0);
                let mut heard_too = actual.0.read_many(heard.len());
                // Shards do not wait for each other.
                [&mut heard, &mut heard_too].into_iter().for_each(|frames| frames.sort_by_key(news_in));
                assert_eq!(heard_too, heard, "{turn} in {case}, {protocol:?}");
            }
            assert_eq!(until_pong(&mut actual.0), [], "at the end of {case}, {protocol:?}");
        }
    }
}

/// All that arrives before the answer to a PING.
fn until_pong(client: &mut Client) -> Vec<Reply> {
    client.send("PING last");
    std::iter::repeat_with(|| client.read()).take_while(|reply| !format!("{reply:?}").contains("$last")).collect()
}

/// A message or an invalidation, but no reply.
fn news_in(frame: &Reply) -> Option<Reply> {
    let Reply::Many(_, items) = frame else { return None };
    ["message", "smessage", "invalidate"].map(Reply::bulk).contains(items.first()?).then(|| frame.clone())
}
