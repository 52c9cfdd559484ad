"""Flask-Caching's Redis backend."""

import pytest
from flask import Flask
from flask_caching import Cache

from payloads import MB, assert_same, blob, every_size, small_and_large


@pytest.fixture
def app():
    app = Flask(__name__)
    # Otherwise a failing cache is logged and passed over.
    app.debug = True
    return app


@pytest.fixture
def cache(app, morsel):
    return Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": morsel.url})


@every_size
def test_a_cached_view_is_rendered_once(app, cache, size):
    page, renders = blob(size), []

    @app.get("/")
    @cache.cached()
    def view():
        renders.append(1)
        return page

    assert_same([app.test_client().get("/").data for _ in range(2)], [page, page])
    assert len(renders) == 1


@small_and_large
def test_a_memoized_function_runs_again_only_once_forgotten(cache, size):
    results = [blob(size, 1), blob(size, 2)]
    remaining = iter(results)

    @cache.memoize()
    def report():
        return next(remaining)

    assert_same([report(), report()], [results[0], results[0]])
    cache.delete_memoized(report)
    assert_same(report(), results[1])


def test_add_keeps_the_first_value(cache):
    first = blob(MB, 1)
    assert cache.add("key", first)
    assert not cache.add("key", blob(MB, 2))
    assert_same(cache.get("key"), first)


def test_many_values_are_set_at_once(cache):
    values = {"small": 1, "large": blob(MB), "huge": blob(20 * MB)}
    assert cache.set_many(values) == list(values)
    assert_same(cache.get_many("absent", *values), [None, *values.values()])


def test_a_cleared_cache_is_empty(cache):
    cache.set("key", blob(MB))
    assert cache.clear()
    assert not cache.has("key")
