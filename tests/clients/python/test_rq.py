"""RQ, with a real worker: with its hashes plain, and under a slicing rule."""

import os
import sys
from pathlib import Path

import pytest
from redis import Redis
from rq import Queue, Worker

import tasks
from payloads import MB, assert_same, blob, small_and_large
from servers import HOST, eventually, morsel_before_redis, process


@pytest.fixture(params=[None, "rq:*"], ids=["plain", "sliced"])
def morsel(request, tmp_path):
    with morsel_before_redis(os.environ.get("REDIS_SERVER", "redis-server"), tmp_path, request.param) as server:
        yield server


@pytest.fixture
def queue(morsel):
    with (
        process([sys.executable, "-m", "rq.cli", "worker", "--quiet", "--url", morsel.url], cwd=Path(__file__).parent),
        Redis(HOST, morsel.port) as connection,
    ):
        yield Queue(connection=connection)


@small_and_large
def test_an_argument_reaches_the_worker_and_its_result_comes_back(queue, size):
    value = blob(size)
    job = queue.enqueue(tasks.reverse, value)
    eventually(lambda: job.is_finished, "the job")
    assert_same(job.return_value(), value[::-1])


def test_a_job_waits_for_the_one_it_depends_on(queue):
    first = queue.enqueue(tasks.reverse, blob(MB, 1))
    second = queue.enqueue(tasks.reverse, blob(MB, 2), depends_on=first)
    eventually(lambda: second.is_finished, "the second job")
    assert first.latest_result().created_at <= second.latest_result().created_at
    assert_same(second.return_value(), blob(MB, 2)[::-1])


def test_a_failed_job_is_registered_with_its_error(queue):
    job = queue.enqueue(tasks.fail, "out of paper")
    eventually(lambda: job.is_failed, "the failure")
    assert job in queue.failed_job_registry
    assert "out of paper" in job.latest_result().exc_string


def test_a_worker_finds_its_own_address(queue):
    # It names its connection, then looks that name up on the server.
    eventually(lambda: Worker.all(queue=queue), "the worker")
    [worker] = Worker.all(queue=queue)
    assert worker.ip_address.startswith(f"{HOST}:")
