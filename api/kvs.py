"""`client.kvs`: the instance's key-value store. docs/kvs.md is its guide."""

import builtins
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from nestor.api._transport.dialing import has_stopped
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import blocking, streaming
from nestor.api._values.values import to_seconds
from nestor.api.kvs_values import Change, Committed, Entry, Transaction, decode, encode, to_natural
from nestor.kvs.keys import (
    ROOT,
    Arrival,
    check_count,
    check_directory,
    check_key,
    check_total,
    end_of,
    fence_key,
)
from nestor.protocol import operations
from nestor.protocol.errors import ConflictError, MissingKeyError, RefusedError
from nestor.protocol.store import Stored
from nestor.protocol.wire import pack
from nestor.storage.state_dir import parse_uri

Timeout = float | str | None  # seconds, or text such as "5m"

_NO_DEFAULT: Any = object()
_POLL_SECONDS = 30.0  # a wait that the program has cancelled lingers in the broker this long


class AsyncKvs:
    def __init__(self, session: Session) -> None:
        self._session = session

    # Reading. It works on an ended instance too.

    async def get(self, key: str, default: Any = _NO_DEFAULT) -> Any:
        """Without a default, a missing key raises MissingKeyError, which is a KeyError."""
        _, packed = await self._session.ask(operations.kvs_get(key=check_key(key)))
        if packed is not None:
            return decode(packed)
        if default is _NO_DEFAULT:
            raise MissingKeyError(f"there is no key {key!r:.80}; put it, or wait for it")
        return default

    async def entry(self, key: str) -> Entry:
        """The value with its version, for `Transaction.expect_version`. (None, 0) if missing."""
        version, packed = await self._session.ask(operations.kvs_get(key=check_key(key)))
        return Entry(None if packed is None else decode(packed), version)

    async def list(self, directory: str = ROOT) -> builtins.list[str]:
        """The keys directly in a directory, and its directories with a dot at the end."""
        directory = check_directory(directory)
        found: builtins.list[str] = []
        start: str | None = ""
        while start is not None:
            page = await self._session.ask(operations.kvs_names(directory=directory, start=start))
            found += page["names"]
            start = page["next"]
        return found

    async def items(self, directory: str = ROOT) -> dict[str, Any]:
        """Every key at or below a directory with its value, all as they were at one version."""
        return {key: decode(packed) for key, (_, packed) in (await self._snapshot(directory))[1]}

    async def version(self) -> int:
        """Of the latest commit."""
        return await self._session.ask(operations.kvs_version())

    async def stats(self) -> dict[str, int]:
        """The "keys" and "bytes" stored, and the "requests" that this leader has had for them."""
        return await self._session.ask(operations.kvs_stats())

    async def _snapshot(self, directory: str) -> tuple[int, builtins.list[tuple[str, Any]]]:
        directory, versions = check_directory(directory), []
        start: str | None = ""
        found: dict[str, Stored] = {}
        while start is not None:
            page = await self._session.ask(operations.kvs_items(directory=directory, start=start))
            found.update((key, (version, packed)) for key, version, packed in page["items"])
            versions.append(page["version"])
            start = page["next"]
        cursor, last = end_of(versions[0]), versions[-1]
        while cursor < end_of(last):  # the earlier pages must catch up with the last
            later = await self._session.ask(
                operations.kvs_changes(directory=directory, cursor=cursor, wait=0)
            )
            found.update((key, (at, packed)) for at, key, packed in later["changes"] if at <= last)
            cursor = later["cursor"]
        return last, sorted(item for item in found.items() if item[1][1] is not None)

    # Writing. Each is on disk when it returns.

    async def commit(self, transaction: Transaction) -> Committed:
        """Take all of its steps as one commit, or raise and take none."""
        check_total(sum(len(operand) for _, _, operand in transaction.steps))
        version, results = await self._session.call(operations.kvs_commit(steps=transaction.steps))
        return Committed(version, [*results])

    async def put(self, key: str, value: Any) -> int:
        """Returns the commit's version."""
        return (await self.commit(Transaction().put(key, value))).version

    async def put_many(self, values: Mapping[str, Any]) -> int:
        """Put them all in one commit, and return its version."""
        transaction = Transaction()
        for key, value in values.items():
            transaction.put(key, value)
        return (await self.commit(transaction)).version

    async def delete(self, key: str, recursive: bool = False) -> int:
        """Returns how many keys there were. With `recursive`, those below it go too."""
        return int((await self.commit(Transaction().delete(key, recursive))).results[0])

    async def increment(self, key: str, amount: float = 1) -> Any:
        """Returns the new sum. A missing key counts as 0."""
        return (await self.commit(Transaction().increment(key, amount))).results[0]

    async def append(self, key: str, item: Any) -> int:
        """Returns the list's new length. A missing key counts as an empty list."""
        return int((await self.commit(Transaction().append(key, item))).results[0])

    async def compare_and_swap(self, key: str, expected: Any, value: Any) -> bool:
        """Put the value if the key has the expected one."""
        try:
            await self.commit(Transaction().expect(key, expected).put(key, value))
        except ConflictError:
            return False
        return True

    # Waiting. Each raises TimeoutError, or StoppedError if the instance ends first.

    async def wait(self, key: str, timeout: Timeout = None) -> Any:
        """The key's value, once it exists."""
        stored = await self._await_write(check_key(key), 0, _deadline(timeout))
        if stored is None:
            raise TimeoutError(f"{key!r:.80} was not written in time")
        return decode(stored[1])

    async def watch(
        self, key: str = ROOT, after: int | None = None, timeout: Timeout = None
    ) -> AsyncIterator[Change]:
        """Each change at or below a key, after that version; else the present values come first.

        It ends with the instance. `timeout` limits the wait for each change. If the history that
        it needs is gone, it raises CompactedError.
        """
        directory = check_directory(key)
        if after is None:
            after, present = await self._snapshot(directory)
            for name, (version, packed) in sorted(present, key=lambda item: item[1][0]):
                yield Change(version, name, decode(packed))
        cursor, deadline = end_of(to_natural(after, "version")), _deadline(timeout)
        while True:
            page = await self._session.ask(
                operations.kvs_changes(
                    directory=directory, cursor=cursor, wait=_poll_seconds(deadline)
                )
            )
            has_ended, cursor = not self._session.live, page["cursor"]
            for version, name, packed in page["changes"]:
                yield Change(version, name, packed and decode(packed), deleted=packed is None)
            if page["changes"]:
                deadline = _deadline(timeout)
            elif has_ended:
                return
            elif time.monotonic() >= deadline:
                raise TimeoutError(f"{key or 'the store'!r:.80} did not change in time")

    async def fence(
        self,
        name: str,
        count: int,
        writes: Mapping[str, Any] | None = None,
        *,
        party: str | int | None = None,
        timeout: Timeout = None,
    ) -> int:
        """Wait until `count` parties have called this. Their `writes` become one commit.

        In a task, the party is by default its job and rank. Returns a version that has the writes.
        """
        deadline, count = _deadline(timeout), to_natural(count, "count")
        check_key(name, "fence name")
        check_count(count)
        staged = tuple((key, encode(key, value)) for key, value in (writes or {}).items())
        check_total(sum(len(packed) for _, packed in staged))
        task, attempt = _own_task()
        who = (task or None) if party is None else str(party)
        arrival = Arrival(os.urandom(12), who, task, attempt, staged)
        (outcome,) = await self._session.call(
            operations.kvs_arrive(fence=name, count=count, arrivals=[pack(arrival)])
        )
        if isinstance(outcome, str):
            raise RefusedError(outcome)
        has_passed, version = outcome
        if has_passed:
            return version
        if stored := await self._await_write(fence_key(name), version, deadline):
            return int(stored[0])
        passed_at, arrived = await self._session.call(operations.kvs_give_up(ticket=arrival.ticket))
        if passed_at is None:
            raise TimeoutError(f"only {arrived} of {count} parties reached fence {name!r:.60}")
        return passed_at

    async def _await_write(self, key: str, after: int, deadline: float) -> Any:
        session = self._session
        while True:
            stored = await session.ask(
                operations.kvs_wait(key=key, after=after, wait=_poll_seconds(deadline))
            )
            if not stored and not session.live:
                raise has_stopped(session.state_dir)
            if stored or time.monotonic() >= deadline:
                return stored


def _deadline(timeout: Timeout) -> float:
    if timeout is None:
        return math.inf
    return time.monotonic() + to_seconds(timeout, bare_unit_seconds=1)


def _poll_seconds(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0.0), _POLL_SECONDS)


def _own_task() -> tuple[str, str]:
    """A name for the task that this process is part of, if any; and one for this attempt at it."""
    environ = os.environ
    if "NESTOR_JOB_ID" not in environ or "NESTOR_URI" not in environ:
        return "", ""
    # The folders of children tell their jobs apart, and stay the same if the root is moved.
    state_dir, path = parse_uri(environ["NESTOR_URI"])[0], ""
    while parent := state_dir.parent():
        state_dir, path = parent, f"{state_dir.path.name}/{path}"
    element = "_".join(filter(None, map(environ.get, ("NESTOR_JOB_ID", "NESTOR_ARRAY_INDEX"))))
    task = f"{path}{element}:{environ.get('NESTOR_RANK', 0)}"
    return task, environ.get("NESTOR_ATTEMPT", "")


class Kvs:
    """`AsyncKvs` for the blocking client."""

    def __init__(self, inner: AsyncKvs) -> None:
        self._inner = inner

    get = blocking(AsyncKvs.get)
    entry = blocking(AsyncKvs.entry)
    list = blocking(AsyncKvs.list)
    items = blocking(AsyncKvs.items)
    version = blocking(AsyncKvs.version)
    stats = blocking(AsyncKvs.stats)

    commit = blocking(AsyncKvs.commit)
    put = blocking(AsyncKvs.put)
    put_many = blocking(AsyncKvs.put_many)
    delete = blocking(AsyncKvs.delete)
    increment = blocking(AsyncKvs.increment)
    append = blocking(AsyncKvs.append)
    compare_and_swap = blocking(AsyncKvs.compare_and_swap)

    wait = blocking(AsyncKvs.wait)
    watch = streaming(AsyncKvs.watch)
    fence = blocking(AsyncKvs.fence)
