"""A throwaway Redis with the real morsel binary in front of it."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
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
def morsel_before_redis(redis_server, folder, sliced=None):
    """Yields morsel's address. Afterwards, checks that it survived and that Redis holds no big string.

    With a glob for `sliced`, those keys are under a slicing rule, and no hash may hold a big value either.
    """
    with _redis(redis_server, Server(_free_port()), folder) as upstream, _morsel([upstream], folder, sliced) as front:
        yield front


@contextmanager
def morsel_before_cluster(redis_server, folder):
    """The same, with three shards."""
    with ExitStack() as stack:
        nodes = []
        for number in range(3):
            options = ["--cluster-enabled", "yes", "--cluster-config-file", f"{number}.conf"]
            nodes.append(stack.enter_context(_redis(redis_server, Server(_free_node_port()), folder, options)))
        addresses = [f"{HOST}:{node.port}" for node in nodes]
        subprocess.run(["redis-cli", "--cluster", "create", *addresses, "--cluster-yes"], check=True)
        eventually(lambda: all(map(_is_in_cluster, nodes)), "the cluster to form")
        yield stack.enter_context(_morsel(nodes, folder))


@contextmanager
def _redis(binary, server, folder, options=()):
    with _serving(server, [binary, "--bind", HOST, "--port", str(server.port), "--save", "", *options], folder):
        yield server


@contextmanager
def _morsel(upstreams, folder, sliced=None):
    config = folder / "morsel.toml"
    config.write_text(f"[[rule]]\nmatch = '{sliced}'\nslice = true\n" if sliced else "")
    front = Server(_free_port())
    addresses = ["--listen", f"{HOST}:{front.port}", "--upstream", upstreams[0].url]
    with _serving(front, [os.environ["MORSEL"], "serve", *addresses, "--config", config], folder):
        yield front
        for upstream in upstreams:
            assert _big_strings(upstream) == {}
            if sliced:
                assert _hashes_with_big_values(upstream) == []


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


def _free_node_port():
    """A node also listens 10,000 ports higher."""
    while True:
        port = _free_port()
        with suppress(OSError, OverflowError), socket.create_server((HOST, port + 10_000)):
            return port


def _is_in_cluster(node):
    with redis.Redis(HOST, node.port) as client:
        return client.cluster("info")["cluster_state"] == "ok"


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


def _hashes_with_big_values(upstream):
    with redis.Redis(HOST, upstream.port) as client:
        hashes = client.scan_iter(count=1000, _type="hash")
        return [key for key in hashes if any(len(value) > CHUNK_SIZE for value in client.hvals(key))]
