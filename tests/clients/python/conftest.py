"""Every test gets servers of its own. Tests leave their large values behind, for the check that follows each."""

import os

import pytest

pytest.register_assert_rewrite("payloads", "servers")

from servers import morsel_before_redis  # noqa: E402


@pytest.fixture
def morsel(tmp_path):
    with morsel_before_redis(os.environ.get("REDIS_SERVER", "redis-server"), tmp_path) as server:
        yield server


@pytest.fixture
def morsel_before_recent_redis(tmp_path):
    binary = os.environ.get("RECENT_REDIS_SERVER")
    if not binary:
        pytest.skip("needs Redis 7.4 or later: install micromamba, or set RECENT_REDIS_SERVER")
    with morsel_before_redis(binary, tmp_path) as server:
        yield server
