import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";
import { assertSame, blob, EVERY_SIZE, MB, text } from "./payloads.js";
import { morselTest } from "./servers.js";

function connect({ url, defer }) {
  const client = new Redis(url);
  // ioredis reconnects and resends by itself, which would hide a dropped connection.
  let reconnections = 0;
  client.on("reconnecting", () => reconnections++);
  defer(() => {
    client.disconnect();
    assert.equal(reconnections, 0);
  });
  return client;
}

for (const size of EVERY_SIZE) {
  morselTest(`ioredis: a value of ${size} bytes round-trips`, async (morsel) => {
    const client = connect(morsel);
    const value = blob(size);
    assert.equal(await client.set("key", value, "EX", 100), "OK");
    assertSame(await client.getBuffer("key"), value);
    assert.equal(await client.strlen("key"), size);
  });
}

morselTest("ioredis: commands that nobody awaits in between keep their order", async (morsel) => {
  const client = connect(morsel);
  const values = Array.from({ length: 30 }, (_, index) => text([10, 100_000, MB][index % 3]));
  const replies = await Promise.all(values.flatMap((value) => [client.set("key", value), client.get("key")]));
  const expected = values.flatMap((value) => ["OK", value]);
  assertSame(replies, expected);
});

morselTest("ioredis: a transaction carries large values past an error", async (morsel) => {
  const client = connect(morsel);
  const value = text(20 * MB);
  const [set, push, mget] = await client.multi().set("key", value).lpush("key", "x").mget("key", "absent").exec();
  assertSame(set, [null, "OK"]);
  assert.match(push[0].message, /^WRONGTYPE/);
  assertSame(mget, [null, [value, null]]);
});

morselTest("ioredis: a command defined in Lua reads and writes large values", async (morsel) => {
  const client = connect(morsel);
  const lua = "local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old";
  client.defineCommand("swap", { numberOfKeys: 1, lua });
  const [first, second] = [text(MB), text(MB)];
  // The first call is an EVAL and the second an EVALSHA.
  assertSame(await client.swap("key", first), null);
  assertSame(await client.swap("key", second), first);
  assertSame(await client.get("key"), second);
});

morselTest("ioredis: a scan stream lists only the application's keys", async (morsel) => {
  const client = connect(morsel);
  await client.mset({ large: blob(MB), small: "x" });
  assert.deepEqual((await client.scanStream().toArray()).flat().sort(), ["large", "small"]);
});

morselTest("ioredis: a subscriber gets a large message", async (morsel) => {
  const [publisher, subscriber] = [connect(morsel), connect(morsel)];
  const message = text(MB);
  await subscriber.subscribe("news");
  const received = once(subscriber, "message");
  assert.equal(await publisher.publish("news", message), 1);
  assertSame(await received, ["news", message]);
});
