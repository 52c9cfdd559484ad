"""Values to store. They are random, so that a chunk out of place changes them."""

import hashlib
import random

import pytest

from servers import CHUNK_SIZE

MB = 1_000_000

every_size = pytest.mark.parametrize("size", [100, CHUNK_SIZE, CHUNK_SIZE + 1, MB, 20 * MB])
small_and_large = pytest.mark.parametrize("size", [100, MB, 20 * MB])


def blob(size, seed=0):
    return random.Random(f"{size} {seed}").randbytes(size)


def text(size, seed=0):
    return blob(size // 2 + 1, seed).hex()[:size]


def digest(value):
    """What tests compare: pytest would take minutes to explain a difference between two 20 MB values."""
    match value:
        case bytes():
            return f"{len(value)} bytes {hashlib.sha1(value).hexdigest()}" if len(value) > 50 else value
        case str():
            return f"text of {digest(value.encode())}" if len(value) > 50 else value
        case list():
            return [digest(item) for item in value]
        case dict():
            return {key: digest(item) for key, item in value.items()}
        case _:
            return value


def assert_same(actual, expected):
    actual, expected = digest(actual), digest(expected)
    assert actual == expected
