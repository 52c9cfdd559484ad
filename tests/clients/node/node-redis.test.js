import assert from "node:assert/strict";
import { createClient, RESP_TYPES, WatchError } from "redis";
import { assertSame, blob, EVERY_SIZE, MB, text } from "./payloads.js";
import { eventually, morselTest } from "./servers.js";

async function connect({ url, defer }, options = {}) {
  const client = await createClient({ url, ...options }).connect();
  defer(() => client.destroy());
  return client;
}

for (const size of EVERY_SIZE) {
  morselTest(`node-redis: a value of ${size} bytes round-trips`, async (morsel) => {
    const client = (await connect(morsel)).withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
    const value = blob(size);
    assert.equal(await client.set("key", value), "OK");
    assertSame(await client.get("key"), value);
  });
}

morselTest("node-redis: commands of one tick keep their order", async (morsel) => {
  const client = await connect(morsel);
  const [first, second] = [text(MB), text(MB)];
  const replies = await Promise.all([
    client.set("key", first),
    client.set("key", second, { condition: "NX" }),
    client.getDel("key"),
    client.set("key", second, { condition: "NX" }),
    client.mGet(["key", "absent"]),
  ]);
  assertSame(replies, ["OK", null, first, "OK", [second, null]]);
});

morselTest("node-redis: a transaction reads its own large write", async (morsel) => {
  const client = await connect(morsel);
  const value = text(20 * MB);
  assertSame(await client.multi().set("key", value).incr("count").get("key").exec(), ["OK", 1, value]);
});

morselTest("node-redis: WATCH notices another client's large write", async (morsel) => {
  const [client, other] = [await connect(morsel), await connect(morsel)];
  const theirs = text(MB);
  await client.watch("key");
  await other.set("key", theirs);
  await assert.rejects(client.multi().set("key", text(MB)).exec(), WatchError);
  assertSame(await client.get("key"), theirs);
});

morselTest("node-redis: the client-side cache keeps a large value until it is overwritten", async (morsel) => {
  const [reader, writer] = [await connect(morsel, { RESP: 3, clientSideCache: {} }), await connect(morsel)];
  const [old, fresh] = [text(MB), text(MB)];
  await writer.set("key", old);
  assertSame([await reader.get("key"), await reader.get("key")], [old, old]);
  assert.equal(reader.clientSideCache.stats().hitCount, 1);
  await writer.set("key", fresh);
  await eventually(async () => (await reader.get("key")) !== old, "the invalidation");
  assertSame(await reader.get("key"), fresh);
});
