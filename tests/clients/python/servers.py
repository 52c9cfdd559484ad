"""A throwaway Redis with the real morsel binary in front of it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import redis

HOST = "127.0.0.1"
CHUNK_SIZE = 64 * 1024


@dataclass
class Server:
    port: int

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"


def eventually(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what} after {seconds} s"
        time.sleep(0.02)


@contextmanager
def process(command, **options):
    """Runs a command until the block ends. pytest shows its output if the test fails."""
    child = subprocess.Popen(command, **options)
    try:
        yield child
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(10)
        child.kill()
        child.wait()


@contextmanager
def morsel_before_redis(redis_server, folder):
    """Yields morsel's address. Afterwards, checks that it survived and that Redis holds no big string."""
    upstream = Server(_free_port())
    with _serving(upstream, [redis_server, "--bind", HOST, "--port", str(upstream.port), "--save", ""], folder):
        front = Server(_free_port())
        addresses = ["--listen", f"{HOST}:{front.port}", "--upstream", upstream.url]
        with _serving(front, [os.environ["MORSEL"], "serve", *addresses], folder):
            yield front
            assert _big_strings(upstream) == {}


@contextmanager
def _serving(server, command, folder):
    with process(command, cwd=folder) as child:
        eventually(lambda: child.poll() is not None or _answers(server), f"{command[0]} to answer")
        assert child.poll() is None, f"{command[0]} did not start"
        yield
        assert child.poll() is None, f"{command[0]} died"


def _free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _answers(server):
    with suppress(OSError), socket.create_connection((HOST, server.port), timeout=5) as link:
        link.sendall(b"PING\r\n")
        return link.recv(64) == b"+PONG\r\n"
    return False


def _big_strings(upstream):
    lengths = {}
    with redis.Redis(HOST, upstream.port) as client:
        for database in client.info("keyspace"):
            with redis.Redis(HOST, upstream.port, db=int(database.removeprefix("db"))) as reader:
                lengths |= {key: reader.strlen(key) for key in reader.scan_iter(count=1000, _type="string")}
    return {key: length for key, length in lengths.items() if length > CHUNK_SIZE}
