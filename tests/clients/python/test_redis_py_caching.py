"""redis-py's client-side cache, which rests on CLIENT TRACKING and RESP3 pushes."""

import pytest
import redis
from redis.cache import CacheConfig

from payloads import MB, assert_same, blob, small_and_large
from servers import HOST, eventually


@pytest.fixture
def reader(morsel_before_recent_redis):
    with redis.Redis(HOST, morsel_before_recent_redis.port, protocol=3, cache_config=CacheConfig()) as client:
        yield client


@pytest.fixture
def writer(morsel_before_recent_redis):
    with redis.Redis(HOST, morsel_before_recent_redis.port) as client:
        yield client


@small_and_large
def test_a_second_read_comes_from_the_cache(reader, writer, size):
    value = blob(size)
    writer.set("key", value)
    first = reader.get("key")
    assert_same(first, value)
    # A reply from the network would be a new object.
    cached = reader.get("key") is first
    assert cached


@small_and_large
def test_an_overwrite_invalidates_the_cached_value(reader, writer, size):
    old, new = blob(size, 1), blob(size, 2)
    writer.set("key", old)
    assert_same(reader.get("key"), old)
    writer.set("key", new)
    eventually(lambda: reader.get("key") != old, "the invalidation")
    assert_same(reader.get("key"), new)


@pytest.mark.parametrize("removal", ["DEL key", "PEXPIRE key 1", "RENAME key other", "FLUSHDB"])
def test_a_removal_invalidates_the_cached_value(reader, writer, removal):
    value = blob(MB)
    writer.set("key", value)
    assert_same(reader.get("key"), value)
    writer.execute_command(*removal.split())
    eventually(lambda: reader.get("key") != value, "the invalidation")
    assert_same(reader.get("key"), None)


def test_a_write_to_one_key_invalidates_a_cached_mget(reader, writer):
    kept, old, new = (blob(MB, seed) for seed in range(3))
    writer.mset({"kept": kept, "changed": old})
    assert_same(reader.mget("kept", "changed"), [kept, old])
    writer.set("changed", new)
    eventually(lambda: reader.mget("kept", "changed") != [kept, old], "the invalidation")
    assert_same(reader.mget("kept", "changed"), [kept, new])
