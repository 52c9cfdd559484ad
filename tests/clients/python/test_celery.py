"""Celery, with morsel as broker and result backend of a real worker."""

import gc
import sys
from pathlib import Path

import pytest
from celery import Celery, chord

from payloads import MB, assert_same, small_and_large, text
from servers import process

PATIENCE = 60


@pytest.fixture
def app(morsel):
    celery = [sys.executable, "-m", "celery", "--app=tasks", f"--broker={morsel.url}", f"--result-backend={morsel.url}"]
    with (
        process([*celery, "worker", "--concurrency=1"], cwd=Path(__file__).parent),
        Celery(broker=morsel.url, backend=morsel.url) as app,
    ):
        yield app
        # A result unsubscribes when it is collected, and would wait for a server that is gone.
        gc.collect()


@small_and_large
def test_an_argument_reaches_the_worker_and_its_result_comes_back(app, size):
    value = text(size)
    result = app.send_task("tasks.reverse", [value])
    assert_same(result.get(PATIENCE), value[::-1])
    # That one may have come by PUBLISH; this is the stored copy.
    assert_same(app.backend.get_task_meta(result.id, cache=False)["result"], value[::-1])


def test_a_chord_gathers_large_results(app):
    parts = [text(MB, seed) for seed in range(3)]
    result = chord([app.signature("tasks.reverse", [part]) for part in parts], app=app)(app.signature("tasks.join"))
    assert_same(result.get(PATIENCE), "".join(part[::-1] for part in parts))


def test_a_large_failure_is_reported_and_forgotten(app):
    message = text(100_000)
    result = app.send_task("tasks.fail", [message])
    error = result.get(PATIENCE, propagate=False)
    assert isinstance(error, ValueError)
    assert_same(str(error), message)
    assert len(app.control.ping(timeout=PATIENCE, limit=1)) == 1
    result.forget()
    assert app.AsyncResult(result.id).state == "PENDING"
