"""The store of a real instance, through both clients and the command."""

import asyncio
import json
import socket
from array import array
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import pytest

from nestor.api import (
    AsyncClient,
    Change,
    CompactedError,
    NoInstanceError,
    RefusedError,
    StoppedError,
    Transaction,
    connect,
)
from nestor.api._transport.dialing import Dialer
from nestor.api.kvs_values import decode, encode
from nestor.protocol import limits, wire
from nestor.storage.state_dir import parse_uri


@pytest.mark.parametrize(
    "value", [None, False, -1.5, 2**63, "é\udcff", b"\xff", [1, [2]], {"a": {1: []}}, {(1, 2): 3}]
)
def test_values_come_back_as_they_went_in(value):
    assert decode(encode("key", value)) == value


class NumpyLike(SimpleNamespace):
    def item(self):
        return 7


def test_numpy_numbers_become_plain_and_arrays_are_refused():
    dtype = SimpleNamespace(kind="i")
    assert decode(encode("key", [NumpyLike(dtype=dtype, ndim=0)])) == [7]
    with pytest.raises(RefusedError, match="tolist"):
        encode("key", NumpyLike(dtype=dtype, ndim=1))


@pytest.mark.parametrize("value", [{1}, 2**64, object(), array("d"), 1j])
def test_other_values_are_refused(value):
    with pytest.raises(RefusedError, match="cannot be stored"):
        encode("key", value)


@pytest.mark.parametrize("key", ["", ".a", "a.", "a..b", "a\n", "\x1b[0m", "\udcff", 1, "a" * 5000])
def test_bad_keys_are_refused(key):
    with pytest.raises(RefusedError, match="key"):
        Transaction().put(key, 1)


def test_reading_and_writing(client):
    kvs = client.kvs
    assert kvs.put_many({"a.b": 1, "a.c.d": None}) == kvs.version() == 1
    assert (kvs.get("a.c.d", 5), kvs.get("a", 5), kvs.entry("a.b")) == (None, 5, (1, 1))
    with pytest.raises(KeyError, match=r"^there is no key 'a'"):
        kvs.get("a")
    assert (kvs.increment("a.b", 0.5), kvs.append("list", 1)) == (1.5, 1)
    assert (kvs.compare_and_swap("a.b", 1, 2), kvs.compare_and_swap("a.b", 1.5, 3)) == (False, True)
    assert (kvs.list(), kvs.list("a.")) == (["a.", "list"], ["a.b", "a.c."])
    assert kvs.items("a") == {"a.b": 3, "a.c.d": None}
    assert (kvs.delete("a"), kvs.delete("a", recursive=True)) == (0, 2)
    with pytest.raises(RefusedError, match="16 MiB"):
        kvs.put("large", bytes(limits.VALUE_BYTES))
    assert kvs.items() == {"list": [1]}
    assert kvs.stats()["keys"] == 1


async def test_coroutines_wait_watch_and_fence(client):
    async with await AsyncClient.connect(client.uri) as other:
        kvs = other.kvs
        waiting = asyncio.create_task(kvs.wait("d.2"))
        watch = kvs.watch("d", after=0)
        first = asyncio.create_task(anext(watch))
        with pytest.raises(TimeoutError):
            await kvs.wait("d.2", timeout=0)
        await kvs.put("elsewhere", 1)
        parties = [kvs.fence("f", 3, {f"d.{n}": n}) for n in range(3)]
        assert await asyncio.gather(*parties) == [2, 2, 2]
        assert (await waiting, await first) == (2, Change(2, "d.0", 0))
        with pytest.raises(TimeoutError, match="only 1 of 2 parties"):
            await kvs.fence("f", 2, timeout="0.01s")
        outcomes = await asyncio.gather(
            kvs.increment("n"), kvs.append("n", 1), kvs.increment("n"), return_exceptions=True
        )
        assert [outcomes[0], type(outcomes[1]), outcomes[2]] == [1, RefusedError, 2]


def test_a_watcher_that_falls_behind_is_told_and_one_of_a_quiet_key_is_not(client, wait_until):
    kvs, block = client.kvs, bytes(limits.VALUE_BYTES - 10)
    kvs.put("busy", 0)
    slow = kvs.watch("busy")
    assert next(slow) == Change(1, "busy", 0)
    with ThreadPoolExecutor() as pool:
        before = kvs.stats()["requests"]
        quiet = pool.submit(next, kvs.watch("quiet", after=1, timeout=60))
        wait_until(lambda: kvs.stats()["requests"] > before)
        for _ in range(4):
            kvs.put("busy", block)
        kvs.put("quiet", 1)
        assert quiet.result() == Change(6, "quiet", 1)
    with pytest.raises(CompactedError):
        next(slow)
    kvs.delete("busy")
    assert next(kvs.watch(after=6)) == Change(7, "busy", None, deleted=True)
    with pytest.raises(TimeoutError):
        next(kvs.watch(after=7, timeout=0))
    with pytest.raises(RefusedError, match="no version 8"):
        next(kvs.watch(after=8))


def test_many_pages_are_read_as_of_one_version(client):
    kvs, keys = client.kvs, [f"d.{number}" for number in range(6)]

    def write(turn):
        kvs.put_many(dict.fromkeys(keys, bytes([turn]) * 300_000))

    write(0)
    with ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(write, turn) for turn in range(1, 12)]
        while not writes[-1].done():
            found = kvs.items("d")
            assert (list(found), len(set(found.values()))) == (keys, 1)
    assert [change.key for change in islice(kvs.watch("d", after=11), 6)] == keys


def test_a_write_that_is_sent_again_applies_once(client):
    steps = Transaction().increment("n").steps
    request = wire.frame(wire.pack((wire.VERSION, b"me", 1, 1, "kvs_commit", {"steps": steps})))
    for copies in (2, 1):
        descriptor = Dialer(parse_uri(client.uri)[0]).dial().detach()
        with socket.socket(fileno=descriptor) as stream, stream.makefile("rb") as replies:
            stream.sendall(request * copies)
            expected = wire.frame(wire.pack((1, None, (1, [1])))) * copies
            assert replies.read(len(expected)) == expected
    assert client.kvs.get("n") == 1


def test_an_ended_instance_is_read_and_a_resumed_one_goes_on(nestor, client):
    kvs = client.kvs
    kvs.put("a.b", 1)
    with pytest.raises(TimeoutError):
        kvs.fence("f", 2, {"a.c": 2}, party="early", timeout=0)
    with connect(client.uri) as other, ThreadPoolExecutor() as pool:
        waiting = pool.submit(other.kvs.wait, "never")
        client.stop()
        assert isinstance(waiting.exception(), StoppedError)
    assert (kvs.get("a.b"), kvs.wait("a.b"), kvs.list("a")) == (1, 1, ["a.b"])
    assert list(kvs.watch("a")) == list(kvs.watch("a", after=0)) == [Change(1, "a.b", 1)]
    with pytest.raises(NoInstanceError, match="resume"):
        kvs.put("a.b", 2)
    nestor.resume()
    assert kvs.fence("f", 2, party="late") == 2
    assert kvs.items() == {"a.b": 1, "a.c": 2}


def test_a_child_has_its_own_store_and_reaches_its_parents(client):
    job = client.batch(["sh", "-c", "nestor kvs put own 1 && nestor --in .. kvs put up 2"])
    assert job.wait().state == "completed", job.stderr()
    assert (client.kvs.items(), job.child().kvs.items()) == ({"up": "2"}, {"own": "1"})


def test_a_rerun_task_counts_once_at_a_fence(client):
    job = client.submit(["nestor", "kvs", "fence", "f", "--count", "2", "-t", "0"], retries=1)
    status = job.wait()
    assert (status.exit_code, status.attempts) == (1, 2)
    assert client.kvs.fence("f", 2, timeout=0) == 1


def test_the_command(nestor, client):
    nestor("kvs", "put", "a.number", "-1.5", "a.text", "\x1b[31m")
    nestor("kvs", "put", "--json", "--if-absent", "b", '{"x": [1]}')
    nestor("kvs", "put", "raw", "--file", "-", input=b"\xff\0", text=False)
    nestor("kvs", "append", "list", "x")
    assert client.kvs.get("b") == {"x": [1]}
    assert nestor("kvs", "incr", "n", "-2").stdout == "-2\n"
    assert nestor("kvs", "get", "a.number").stdout == "-1.5\n"
    assert nestor("kvs", "wait", "raw", text=False).stdout == b"\xff\0"
    assert nestor("kvs", "ls", "-r", "a").stdout == "a.number = -1.5\na.text = \\x1b[31m\n"
    change = json.loads(nestor("kvs", "watch", "raw", "--count", 1, "--json").stdout)
    assert change == {"version": 3, "key": "raw", "value": {"base64": "/wA="}, "deleted": False}
    assert "expected" in nestor("kvs", "put", "--if-equal", 1, "b", 2, status=1).stderr
    assert "exists already" in nestor("kvs", "put", "--if-absent", "b", 2, status=1).stderr
    assert "no key" in nestor("kvs", "get", "missing", status=1).stderr
    assert "--recursive" in nestor.refusal("kvs", "rm", "a")
    assert "--jsn" in nestor.refusal("kvs", "put", "--jsn", "a")
    nestor("kvs", "rm", "-r", "a", "raw")
    assert nestor.json("kvs", "ls") == ["b", "list", "n"]
