import assert from "node:assert/strict";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { assertSame, MB, SMALL_AND_LARGE, text } from "./payloads.js";
import { eventually, morselTest } from "./servers.js";

const NAME = "jobs";

/** Runs with the queue's hashes plain, and under a slicing rule. */
function queueTest(name, body) {
  morselTest(`BullMQ: ${name}`, body);
  morselTest(`BullMQ, sliced: ${name}`, body, { sliced: "bull:*" });
}

/** A queue whose jobs a real worker hands to `work`. */
async function openQueue({ host, port, defer }, work) {
  const options = { connection: { host, port } };
  const parts = {
    queue: new Queue(NAME, options),
    events: new QueueEvents(NAME, { ...options, lastEventId: "0" }),
    flows: new FlowProducer(options),
    worker: new Worker(NAME, work, options),
  };
  // BullMQ reports a failed command as an event, and tries again.
  const errors = [];
  defer(() => assert.deepEqual(errors, []));
  for (const part of Object.values(parts)) {
    part.on("error", (error) => errors.push(error));
    defer(() => part.close());
  }
  await Promise.all(Object.values(parts).map((part) => part.waitUntilReady()));
  return parts;
}

const shout = async (job) => job.data.toUpperCase();

for (const size of SMALL_AND_LARGE) {
  queueTest(`a job of ${size} bytes reaches the worker and its result comes back`, async (morsel) => {
    const { queue, events } = await openQueue(morsel, shout);
    const data = text(size);
    const job = await queue.add("shout", data);
    assertSame(await job.waitUntilFinished(events), data.toUpperCase());
    assertSame((await queue.getJob(job.id)).data, data);
  });
}

queueTest("jobs added in bulk all complete, delayed or not", async (morsel) => {
  const { queue, events } = await openQueue(morsel, shout);
  const data = [text(10), text(MB), text(100_000)];
  const jobs = await queue.addBulk(data.map((data, index) => ({ name: "shout", data, opts: { delay: 100 * index } })));
  const expected = data.map((item) => item.toUpperCase());
  assertSame(await Promise.all(jobs.map((job) => job.waitUntilFinished(events))), expected);
  assert.equal(await queue.getCompletedCount(), 3);
});

queueTest("a failed job is tried again", async (morsel) => {
  const { queue, events } = await openQueue(morsel, async (job) => {
    assert.equal(job.attemptsMade, 1, "not yet");
    return shout(job);
  });
  const data = text(MB);
  const job = await queue.add("shout", data, { attempts: 2, backoff: 50 });
  assertSame(await job.waitUntilFinished(events), data.toUpperCase());
  assert.equal((await queue.getJob(job.id)).attemptsMade, 2);
});

queueTest("a flow's parent gets its child's large result", async (morsel) => {
  const { flows, events } = await openQueue(morsel, async (job) => {
    return job.name === "parent" ? Object.values(await job.getChildrenValues()) : shout(job);
  });
  const data = text(MB);
  const { job } = await flows.add({
    name: "parent",
    queueName: NAME,
    children: [{ name: "child", queueName: NAME, data }],
  });
  assertSame(await job.waitUntilFinished(events), [data.toUpperCase()]);
});

queueTest("the queue finds its worker by the connection's name", async (morsel) => {
  const { queue } = await openQueue(morsel, shout);
  await eventually(async () => (await queue.getWorkersCount()) > 0, "the worker in CLIENT LIST");
  assert.equal(await queue.getWorkersCount(), 1);
});
