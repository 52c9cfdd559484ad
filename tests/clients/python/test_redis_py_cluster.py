"""redis-py before a cluster of three shards. The keys `b`, `c` and `a` are on one each."""

import os

import pytest
import redis
from redis.cache import CacheConfig

from payloads import MB, assert_same, blob
from servers import HOST, eventually, morsel_before_cluster

KEYS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def morsel(tmp_path_factory):
    binary = os.environ.get("RECENT_REDIS_SERVER") or os.environ.get("REDIS_SERVER", "redis-server")
    with morsel_before_cluster(binary, tmp_path_factory.mktemp("cluster")) as server:
        yield server


@pytest.fixture(params=[{}, {"protocol": 2}], ids=["default", "resp2"])
def client(morsel, request):
    with redis.RedisCluster(HOST, morsel.port, **request.param) as client:
        client.flushall()
        yield client
        assert [(node.host, node.port) for node in client.get_nodes()] == [(HOST, morsel.port)]


def test_values_of_every_shard_round_trip_and_are_listed(client):
    values = {key: blob(MB, key) for key in KEYS}
    client.mset_nonatomic(values)
    assert_same(client.mget_nonatomic(KEYS), list(values.values()))
    assert [client.strlen(key) for key in KEYS] == [MB] * 3
    assert sorted(client.scan_iter()) == sorted(client.keys()) == [b"a", b"b", b"c"]
    assert client.dbsize() == 3


def test_a_pipeline_spans_shards_and_a_transaction_stays_in_a_slot(client):
    value = blob(MB)
    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.set(key, value).get(key)
    assert_same(pipeline.execute(), [True, value] * 3)
    with client.pipeline(transaction=True) as transaction:
        transaction.watch("a")
        transaction.multi()
        assert_same(transaction.set("{a}copy", value).get("{a}copy").execute()[1], value)


def test_a_loaded_script_runs_on_every_shard(client):
    sha = client.script_load("redis.call('SET', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1])")
    for key in KEYS:
        assert_same(client.evalsha(sha, 1, key, blob(MB, key)), blob(MB, key))


def test_a_subscriber_hears_the_channels_of_every_shard(client):
    if client.info("server")["redis_version"] < "7":
        pytest.skip("needs shard channels")
    heard = []

    def hears_all():
        message = subscriber.get_sharded_message(ignore_subscribe_messages=True)
        heard.extend([message["channel"]] if message else [])
        return len(heard) == 3

    with client.pubsub() as subscriber:
        subscriber.ssubscribe(*KEYS)
        eventually(lambda: len(client.pubsub_shardchannels()) == 3, "the subscriptions")
        assert [client.spublish(key, "news") for key in KEYS] == [1, 1, 1]
        eventually(hears_all, "the messages")
    assert sorted(heard) == [b"a", b"b", b"c"]


@pytest.mark.skipif("RECENT_REDIS_SERVER" not in os.environ, reason="needs Redis 7.4 or later")
@pytest.mark.parametrize("kind", [redis.Redis, redis.RedisCluster])
@pytest.mark.parametrize("key", KEYS)
def test_a_write_to_any_shard_invalidates_a_cached_value(morsel, kind, key):
    old, new = blob(MB, 1), blob(MB, 2)
    reader = kind(HOST, morsel.port, protocol=3, cache_config=CacheConfig())
    with reader, redis.Redis(HOST, morsel.port) as writer:
        writer.set(key, old)
        # A reply from the network would be a new object.
        cached = reader.get(key) is reader.get(key)
        assert cached
        writer.set(key, new)
        eventually(lambda: reader.get(key) != old, "the invalidation")
        assert_same(reader.get(key), new)
