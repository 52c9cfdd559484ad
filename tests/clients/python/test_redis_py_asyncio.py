"""redis-py's asyncio client."""

import asyncio

from redis.asyncio import Redis

from payloads import MB, assert_same, blob, every_size
from servers import HOST


def run(morsel, scenario):
    async def connected():
        async with Redis(host=HOST, port=morsel.port) as client:
            return await scenario(client)

    return asyncio.run(connected())


@every_size
def test_a_value_round_trips(morsel, size):
    value = blob(size)

    async def scenario(client):
        return [await client.set("key", value), await client.get("key")]

    assert_same(run(morsel, scenario), [True, value])


def test_concurrent_tasks_each_get_their_own_value(morsel):
    values = [blob(size, seed) for seed in range(10) for size in (100, 100_000, MB)]

    async def scenario(client):
        await asyncio.gather(*(client.set(key, value) for key, value in enumerate(values)))
        return await asyncio.gather(*(client.get(key) for key in range(len(values))))

    assert_same(run(morsel, scenario), values)


def test_a_transaction_reads_its_own_large_write(morsel):
    value = blob(20 * MB)
    replies = run(morsel, lambda client: client.pipeline().set("key", value).get("key").execute())
    assert_same(replies, [True, value])


def test_a_blocked_task_does_not_hold_up_the_one_that_wakes_it(morsel):
    value = blob(MB)

    async def scenario(client):
        popped = asyncio.create_task(client.blpop(["queue"], 0))
        while (await client.info("clients"))["blocked_clients"] == 0:
            await asyncio.sleep(0.01)
        await client.rpush("queue", value)
        return list(await popped)

    assert_same(run(morsel, scenario), [b"queue", value])


def test_a_cancelled_read_does_not_disturb_later_ones(morsel):
    large, other = blob(20 * MB), blob(MB)

    async def scenario(client):
        await client.mset({"large": large, "other": other})
        read = asyncio.create_task(client.get("large"))
        await asyncio.sleep(0.005)
        read.cancel()
        return [await client.get("other"), await client.get("large")]

    assert_same(run(morsel, scenario), [other, large])
