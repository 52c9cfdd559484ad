"""Django's cache framework, with its own Redis backend and with django-redis."""

import django
import pytest
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.test import override_settings

from payloads import MB, assert_same, blob, every_size, text
from servers import eventually

BACKENDS = {"django": "django.core.cache.backends.redis.RedisCache", "django-redis": "django_redis.cache.RedisCache"}

only_django_redis = pytest.mark.parametrize("backend", ["django-redis"], indirect=True)

settings.configure(SECRET_KEY="only for tests")
django.setup()


@pytest.fixture(autouse=True, params=BACKENDS)
def backend(morsel, request):
    with override_settings(CACHES={"default": {"BACKEND": BACKENDS[request.param], "LOCATION": morsel.url}}):
        yield


@every_size
def test_a_value_round_trips(size):
    value = {"page": blob(size)}
    cache.set("key", value)
    assert_same(cache.get("key"), value)


def test_add_and_get_or_set_keep_the_first_value():
    first, second = blob(MB, 1), blob(MB, 2)
    assert_same(cache.get_or_set("key", first), first)
    assert not cache.add("key", second)
    assert_same(cache.get_or_set("key", second), first)


@pytest.mark.parametrize("timeout", [300, None])
def test_many_values_are_set_at_once(timeout):
    values = {"number": 1, "large": blob(MB), "huge": blob(20 * MB)}
    cache.set_many(values, timeout)
    assert_same(cache.get_many(["absent", *values]), values)
    assert cache.incr("number") == 2


def test_touch_changes_when_a_value_expires():
    value = blob(MB)
    cache.set_many({"kept": value, "dropped": value}, 300)
    assert cache.touch("kept", None)
    assert cache.touch("dropped", 1)
    eventually(lambda: not cache.has_key("dropped"), "the expiry")
    assert_same(cache.get("kept"), value)


def test_deleted_and_cleared_values_are_gone():
    value = blob(MB)
    cache.set_many({"deleted": value, "cleared": value})
    assert cache.delete("deleted")
    assert_same(cache.get_many(["deleted", "cleared"]), {"cleared": value})
    cache.clear()
    assert_same(cache.get("cleared"), None)
    assert cache.add("cleared", value)
    assert_same(cache.get("cleared"), value)


def test_a_value_moves_to_its_next_version():
    value = blob(MB)
    cache.set("key", value)
    assert cache.incr_version("key") == 2
    assert_same([cache.get("key"), cache.get("key", version=2)], [None, value])


def test_a_large_session_survives_a_new_key():
    session, cart = SessionStore(), text(MB)
    session["cart"] = cart
    session.save()
    session.cycle_key()
    assert_same(SessionStore(session.session_key)["cart"], cart)


@only_django_redis
def test_patterns_match_only_the_applications_keys():
    cache.set_many({"page:1": blob(MB, 1), "page:2": blob(MB, 2), "user:1": blob(MB, 3)})
    assert sorted(cache.keys("*")) == sorted(cache.iter_keys("*")) == ["page:1", "page:2", "user:1"]
    assert cache.delete_pattern("page:*") == 2
    assert cache.keys("*") == ["user:1"]


@only_django_redis
def test_a_ttl_is_read_removed_and_set_under_a_lock():
    value = blob(MB)
    with cache.lock("lock"):
        cache.set("key", value, 100)
        assert 0 < cache.ttl("key") <= 100
        assert cache.persist("key")
        assert cache.ttl("key") is None
        assert cache.expire("key", 1000)
        assert cache.ttl("key") > 100
    assert_same(cache.get("key"), value)
