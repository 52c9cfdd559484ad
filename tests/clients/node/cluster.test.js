// Cluster-aware clients before three shards. The keys `b`, `c` and `a` are on one each.

import assert from "node:assert/strict";
import { once } from "node:events";
import { Cluster } from "ioredis";
import { createCluster } from "redis";
import { assertSame, MB, text } from "./payloads.js";
import { clusterTest } from "./servers.js";

const KEYS = ["a", "b", "c"];

async function connect({ host, port, defer }, options = {}) {
  const client = new Cluster([{ host, port }], { lazyConnect: true, ...options });
  defer(() => client.disconnect());
  await client.connect();
  return client;
}

clusterTest("ioredis: a Cluster knows morsel alone, and reaches every shard through it", async (morsel) => {
  const client = await connect(morsel, { scaleReads: "all" });
  const values = KEYS.map(() => text(MB));
  const pipeline = client.pipeline(KEYS.map((key, at) => ["set", key, values[at]]));
  assert.deepEqual(await pipeline.exec(), Array(3).fill([null, "OK"]));
  assertSame(await Promise.all(KEYS.map((key) => client.get(key))), values);
  assertSame(await client.multi().rename("a", "{a}2").get("{a}2").exec(), [
    [null, "OK"],
    [null, values[0]],
  ]);

  const [node, ...others] = client.nodes("all");
  assert.deepEqual([node.options.host, node.options.port, others], [morsel.host, morsel.port, []]);
  assert.deepEqual((await node.scanStream().toArray()).flat().sort(), ["b", "c", "{a}2"]);
});

clusterTest("ioredis: a Cluster hears the channels of every shard", async (morsel) => {
  const [publisher, subscriber] = [await connect(morsel), await connect(morsel, { shardedSubscribers: true })];
  for (const channel of KEYS) {
    await subscriber.ssubscribe(channel);
    const received = once(subscriber, "smessage");
    assert.equal(await publisher.spublish(channel, "news"), 1);
    assert.deepEqual((await received).slice(0, 2), [channel, "news"]);
  }
});

clusterTest("node-redis: a cluster client knows morsel alone, and reaches every shard through it", async (morsel) => {
  const client = await createCluster({ rootNodes: [{ url: morsel.url }] }).connect();
  morsel.defer(() => client.destroy());
  for (const key of KEYS) {
    const value = text(MB);
    await client.set(key, value);
    assertSame(await client.get(key), value);
  }
  assert.deepEqual(
    [...client.masters, ...client.replicas].map((node) => node.address),
    [`${morsel.host}:${morsel.port}`],
  );
});
