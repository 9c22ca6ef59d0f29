"""Requests that are nearly right, made from the table of operations.

An unexpected exception inside the core ends the leader, so none of them may cause one.
"""

import inspect
import os
import random
import socket
import types
import typing
from collections import Counter
from collections.abc import Sequence

import pytest

from nestor.api import connect
from nestor.broker.core.requests.table import SERVED
from nestor.kvs.keys import Arrival
from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.requests import Reply, Request
from nestor.protocol.shape import Shape
from nestor.protocol.spec import AMENDABLE, JobSpec, digest
from nestor.protocol.wire import VERSION, FrameReader, frame, pack, unpack
from nestor.storage.state_dir import parse_uri
from support.fuzz import EFFORT, FLOATS, INTEGERS, TEXTS, altered, odd_value
from support.simulation.clients import Connection
from support.waiting import PATIENCE_SECONDS

OPERATIONS = sorted(operations.BY_NAME.keys() - {"stop", "command_ended"})  # those would be obeyed
CORE_OPERATIONS = [name for name in OPERATIONS if operations.BY_NAME[name] in SERVED]
FAVOURITES = [*["submit"] * 10, *["kvs_commit", "update"] * 3]
IDS = ["1", "2", "3", "2_1", "2_[1-3]", "2_[3-1]", "2_[1-9:0]", "1_1", "0", "9" * 18, "1/1"]
WORDS = [*TEXTS, *IDS, "pending", "running", "failed", "node0", "node1", "easy", "knn:neighbours=0"]
BLOBS = [pack({}), pack({b"A=": b"\0"}), b"one\0two\0", b"#!/bin/true\n", b""]


class Requests:
    """Every command is harmless, and every path is below `directory`."""

    def __init__(self, seed, directory, attempts=()):
        self.attempts = attempts
        self.rng = random.Random(seed)
        self.directory = os.fsencode(directory)

    def rounds(self, count, names):
        """Each round asks for every operation, in an order of its own."""
        names = [*names, *(name for name in FAVOURITES if name in names)]
        for _ in range(count):
            yield from map(self.make, self.rng.sample(names, len(names)))

    def make(self, operation):
        rng = self.rng
        hints = typing.get_type_hints(function := operations.BY_NAME[operation].signature)
        parameters = inspect.signature(function).parameters.values()
        given = [p.name for p in parameters if p.default is p.empty or rng.random() < 0.5]
        arguments = {name: self.argument(name, hints[name]) for name in given}
        if operation == "submit":
            argv = rng.choice([[b"/bin/true"], [b"/bin/false", b"{item}"], [b"/bin/sleep", b"9"]])
            arguments["jobs"] = [[0, argv, self.value(str | None), self.value(str | None)]]
        elif rng.random() < 0.2:
            arguments = altered(arguments, rng)
        return operation, arguments

    def argument(self, name, kind):
        rng = self.rng
        match name:
            case "blobs":
                return BLOBS
            case "specs":
                place = {"environment": digest(rng.choice(BLOBS[:2])), "cwd": self.directory}
                return [pack(self.fields(JobSpec) | place)]
            case "changes":
                return self.fields(JobSpec, sorted(AMENDABLE))
            case "shape":
                return self.fields(Shape)
            case "arrivals":
                return [pack(self.value(Arrival))]
            case "wait":
                return rng.choice(FLOATS)
            case "argv":
                return [b"/bin/true"]
            case "attempt" if self.attempts and rng.random() < 0.8:
                return rng.choice(self.attempts)
            case "job" | "jobs" if "str" in str(kind) and rng.random() < 0.8:
                return rng.choice(IDS) if name == "job" else [rng.choice(IDS)]
            case "key" | "fence" | "directory" if rng.random() < 0.7:
                return rng.choice(["a", "a.b"])
        return self.value(kind)

    def fields(self, record, names=None):
        hints = typing.get_type_hints(record)
        chosen = self.rng.sample(names or record._fields, self.rng.randrange(4))
        return {name: self.value(hints[name]) for name in chosen}

    def value(self, kind):
        rng, origin, parts = self.rng, typing.get_origin(kind), typing.get_args(kind)
        if kind is typing.Any or rng.random() < 0.02:
            return odd_value(rng)
        if origin in (types.UnionType, typing.Union):
            return self.value(rng.choice(parts))
        if origin is typing.Literal:
            return rng.choice(parts)
        if origin in (list, Sequence) or parts[1:] == (...,):
            return [self.value(parts[0]) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        if origin is tuple:
            return list(map(self.value, parts))
        if hasattr(kind, "_fields"):
            hints = typing.get_type_hints(kind).values()
            has_defaults = len(kind._field_defaults) == len(hints)
            return self.fields(kind) if has_defaults else list(map(self.value, hints))
        if kind is bytes:
            return rng.choice(
                [digest(rng.choice(BLOBS)), pack(odd_value(rng)), b"", b"\xc1"]
            ).lstrip(b"/")
        edges = {int: INTEGERS, float: FLOATS, str: WORDS, bool: [True, False]}
        return rng.choice(edges.get(kind, [None]))


def attempt_of(socket_path, job):
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(socket_path)
        stream.sendall(frame(pack((VERSION, b"asker", 1, 0, "attempt_of", {"job": job}))))
        (payload,) = FrameReader().feed(stream.recv(2**16))
    return Reply._make(unpack(payload)).result()


def failures(socket_path, requests):
    """Sends each request, and yields those that a broker could neither serve nor refuse."""
    sent, frames = {}, FrameReader()
    with socket.socket(socket.AF_UNIX) as stream:
        stream.settimeout(PATIENCE_SECONDS)
        stream.connect(socket_path)
        for number, request in enumerate(requests, 1):
            # Many requests rightly wait. The answer to one behind them shows that they were read.
            sent[2 * number] = request
            for each, body in (2 * number, request), (2 * number + 1, ("kvs_stats", {})):
                stream.sendall(frame(pack((VERSION, b"fuzzer", each, 0, *body))))
            answered = set()
            while 2 * number + 1 not in answered:
                data = stream.recv(2**20)
                assert data, f"the broker died at {request}"
                for reply in (Reply._make(unpack(payload)) for payload in frames.feed(data)):
                    answered.add(reply.id)
                    if reply.error in ("NestorError", "StorageError"):
                        yield f"{reply.body:.150} from {sent.get(reply.id)!r:.400}"


@pytest.mark.parametrize("seed", range(EFFORT))
@pytest.mark.parametrize("node", ["node0", "node1"], ids=["leader", "follower"])
def test_each_request_is_served_or_refused(nestor, node, seed):
    uri = nestor.start("--emulate", "--nodes", 2, "--cores", 2, "--grace", "0s")
    with connect(uri) as client:
        script = "echo $NESTOR_NODE $NESTOR_URI; exec sleep 1000"
        holder = client.submit(["sh", "-c", script], nodes=2, tasks=2)
        client.submit(["sleep", 1000], array=5, max_running=1)
        lines = (output.data.decode().split() for output in client.logs(holder, follow=True))
        door = next(parse_uri(uri)[1] for name, uri in lines if name == node)

        requests = Requests(f"{node} {seed}", nestor.cwd, [attempt_of(door, holder.id)])
        found = list(failures(door, requests.rounds(4, OPERATIONS)))
        assert not found, "\n".join(found)
        assert (client.info()["epoch"], client.info()["lost_nodes"]) == (1, [])
        known = [job.id for job in client.status(all=True)]

    nestor("stop")
    nestor.resume()  # whatever was accepted can also be loaded
    with connect(uri) as client:
        assert {job.id for job in client.status(all=True)} >= set(known)
        client.cancel(all=True)
        client.undrain(["node0", "node1"])
        assert client.submit(["true"], nodes=2).wait(PATIENCE_SECONDS).state == "completed"
        assert client.info()["epoch"] == 2


def needs_a_real_leader(arguments):
    """Only that writes a script to a file, and refuses a text that its database cannot hold."""
    return r"\udcff" in repr(arguments) or r"\xa6script" in repr(arguments)


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_no_request_breaks_a_core_that_has_children_and_loans(simulated, seed):
    """In the simulation, an exception or a broken invariant in any core fails the test."""
    cluster = simulated(nodes=3, cores=4, seed=seed)
    programs = cluster.world.programs
    programs |= {f"/bin/{name}": programs[name] for name in ("true", "false", "sleep")}
    client = cluster.client
    child = client.batch([], tasks=2, keep_alive=True)
    client.submit(["sleep", 1000], array=5, max_running=1)
    client.submit(["sleep", 1000], array=50, fan_out=2)
    cluster.child(child.id).submit(["sleep", 1000])
    cluster.run(5)
    connection = Connection(cluster.root)
    attempts = list(cluster.root.leader.state.attempts)
    assert len(attempts) >= 3  # the child, an element and a worker of the fan-out

    replies = []
    for name, arguments in Requests(seed, "/", attempts).rounds(4, CORE_OPERATIONS):
        if not needs_a_real_leader(arguments):
            connection.send(Request(operations.BY_NAME[name], arguments), replies.append)
            cluster.run(0.05)
    cluster.run(10)
    errors = Counter(reply.error for reply in replies)
    assert errors[None] >= 10 and errors["RefusedError"] >= 10
    assert NestorError.__name__ not in errors
    assert client.info()["epoch"] == 1


def test_an_empty_key_is_no_key(nestor, client):
    assert [nestor.submit("--key", "", "true") for _ in range(2)] == ["1", "2"]
