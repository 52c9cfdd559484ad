"""redis-py's blocking client."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from payloads import MB, assert_same, blob, every_size
from servers import HOST


@pytest.fixture(params=[{}, {"protocol": 2}], ids=["default", "resp2"])
def client(morsel, request):
    with redis.Redis(HOST, morsel.port, **request.param) as client:
        yield client


@every_size
def test_a_value_round_trips(client, size):
    value = blob(size)
    assert client.set("key", value)
    assert_same(client.get("key"), value)
    assert client.strlen("key") == size


def test_set_keeps_its_options(client):
    first, second = blob(MB, 1), blob(MB, 2)
    assert client.set("key", first, xx=True) is None
    assert client.set("key", first, nx=True, ex=100)
    assert client.set("key", second, nx=True) is None
    assert_same(client.set("key", second, get=True, keepttl=True), first)
    assert 0 < client.ttl("key") <= 100
    assert_same(client.getex("key", persist=True), second)
    assert client.ttl("key") == -1


def test_many_keys_of_mixed_sizes_travel_together(client):
    values = {"small": b"x", "large": blob(MB), "huge": blob(20 * MB)}
    assert client.mset(values)
    assert_same(client.mget("absent", *values), [None, *values.values()])
    assert sorted(client.scan_iter()) == [b"huge", b"large", b"small"]
    assert client.dbsize() == 3


def test_a_large_value_is_appended_to_renamed_and_read_in_part(client):
    head, tail = blob(MB, 1), blob(MB, 2)
    client.set("old", head)
    assert client.append("old", tail) == 2 * MB
    assert client.rename("old", "new")
    assert_same(client.getrange("new", MB - 100_000, MB + 99_999), head[-100_000:] + tail[:100_000])


def test_a_transaction_reads_its_own_large_write(client):
    value = blob(20 * MB)
    replies = client.pipeline().set("key", value).incr("count").get("key").execute()
    assert_same(replies, [True, 1, value])


def test_watch_notices_another_clients_large_write(client):
    theirs = blob(MB, 1)
    with client.pipeline() as transaction:
        transaction.watch("key")
        client.set("key", theirs)
        transaction.multi()
        transaction.set("key", blob(MB, 2))
        with pytest.raises(redis.WatchError):
            transaction.execute()
    assert_same(client.get("key"), theirs)


@pytest.mark.parametrize("size", [1000, MB])
def test_a_50_mb_pipeline_is_written_before_any_reply_is_read(client, size):
    # The replies are as large as the requests, so a proxy that stops reading while they wait deadlocks.
    pipeline, expected = client.pipeline(transaction=False), []
    for index in range(50 * MB // size):
        value = blob(size, index)
        pipeline.set(index, value).get(index)
        expected += [True, value]
    assert_same(pipeline.execute(), expected)


def test_a_registered_script_swaps_large_values(client):
    swap = client.register_script(
        "local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old"
    )
    first, second = blob(MB, 1), blob(20 * MB, 2)
    client.set("key", first)
    assert_same(swap(["key"], [second]), first)
    assert_same(client.get("key"), second)


def test_a_lock_excludes_others_until_it_is_released(client):
    with client.lock("lock", timeout=60) as held:
        assert held.extend(60)
        assert not client.lock("lock").acquire(blocking=False)
    assert client.lock("lock").acquire(blocking=False)


def test_a_subscriber_gets_a_large_message(client):
    message = blob(MB)
    with client.pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=10)["type"] == "subscribe"
        assert client.publish("news", message) == 1
        assert_same(subscriber.get_message(timeout=10)["data"], message)


def test_threads_that_share_a_pool_and_a_key_see_only_whole_values(client):
    values = [blob(300_000, seed) for seed in range(4)]

    def write_and_read(value):
        client.set("key", value)
        return client.get("key") in values

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, values * 25))


def test_a_name_and_a_database_belong_to_their_connection(morsel):
    value = blob(MB)
    with redis.Redis(HOST, morsel.port, db=3, client_name="billing") as named, redis.Redis(HOST, morsel.port) as other:
        named.set("key", value)
        assert other.get("key") is None
        assert_same(named.get("key"), value)
        assert named.client_getname() == "billing"
        assert other.client_getname() is None
