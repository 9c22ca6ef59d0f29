"""The collector's rounds: what it copies of running attempts, and of those that have ended."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from nestor.broker.core import effects, events
from nestor.broker.leader.collector.chains import Chain, copy_some, copy_whole, empty
from nestor.broker.leader.collector.rewriting import SharedFiles, rewrite
from nestor.broker.leader.leader import Leader
from nestor.storage.epoch import Appended

PERIOD_SECONDS = 0.5


@dataclass(eq=False)
class _Copy:
    """How far the files of one attempt have come."""

    order: effects.CopyOutput  # the latest
    has_begun: bool = False
    chains: dict[str, Chain] = field(default_factory=dict)  # for its own files, by node
    failure: str | None = None


class Collector:
    def __init__(self, leader: Leader, appended: Iterable[Appended]) -> None:
        """`appended` says how far the last leader had come with the attempts that it left."""
        self._leader = leader
        self._inherited = {(attempt, node): rest for attempt, node, *rest in appended}
        self._appended: list[Appended] = []
        self._copies: dict[int, _Copy] = {}  # by attempt
        self._shared: dict[int, SharedFiles] = {}  # by job
        self._round = asyncio.Lock()
        self._is_due = asyncio.Event()
        self._rewriting: dict[int, asyncio.Task[None]] = {}
        self._follow_at = 0.0
        leader.carry_out(effects.CopyOutput, self._on_copy)
        leader.carry_out(effects.RewriteSharedFiles, self._on_rewrite)
        leader.carry_out(effects.ForgetSharedFiles, lambda order: self._shared.pop(order.job))

    async def run(self) -> None:
        while True:
            seconds = self._follow_at - self._leader.now() if self._copies else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._is_due.wait()
            async with self._round:
                await self._copy_once()

    def _on_copy(self, order: effects.CopyOutput) -> None:
        self._copies.setdefault(order.attempt, _Copy(order)).order = order
        self._is_due.set()

    def _on_rewrite(self, order: effects.RewriteSharedFiles) -> None:
        files = self._shared[order.job] = SharedFiles(order.job, order.elements)
        if order.question is not None:
            self._leader.spawn(self._rewrite_now(files, order.question))

    async def _copy_once(self) -> None:
        leader = self._leader
        self._is_due.clear()
        copies = [copy for copy in self._copies.values() if self._may_write(copy.order.job)]
        ended = [copy for copy in copies if copy.order.has_ended]
        failures = await empty([path for copy in copies for path in self._stale_paths(copy)])
        if leader.now() >= self._follow_at:
            running = [chain for copy in copies for chain in self._own_chains(copy)]
            running.sort(key=lambda chain: chain.read_bytes)  # so that a flood starves no other
            failures |= await copy_some(leader, running)
            has_more = any(chain.has_more for chain in running)
            self._follow_at = leader.now() + (0 if has_more else PERIOD_SECONDS)
        last = {copy: self._last_chains(copy) for copy in ended}
        failures |= await copy_whole(leader, [chain for each in last.values() for chain in each])
        for copy in self._copies.values() if failures else ():
            paths = {*copy.order.own_paths.values(), *copy.order.shared_paths.values()}
            for path in failures.keys() & paths:
                copy.failure = copy.failure or failures[path]
        for copy, chains in last.items():
            del self._copies[copy.order.attempt]
            failure = copy.failure or _loss(copy.order, chains)
            leader.post(events.FilesWritten(copy.order.attempt, failure))
        self._note_appended()

    def _may_write(self, job: int) -> bool:
        files = self._shared.get(job)
        if files and not files.is_current and job not in self._rewriting:
            self._start_rewrite(files)
        return job not in self._rewriting

    def _stale_paths(self, copy: _Copy) -> set[bytes]:
        """The files to empty before any of the attempt's output goes into them."""
        order, stale = copy.order, set[bytes]()
        if not (copy.has_begun or order.appends):
            stale.update(order.own_paths.values())
        copy.has_begun = True
        if files := self._shared.get(order.job):
            stale |= set(order.shared_paths.values()) - files.written
            files.written.update(order.shared_paths.values())
            copy.failure = copy.failure or files.failure
        return stale

    def _own_chains(self, copy: _Copy) -> list[Chain]:
        order = copy.order
        if not order.own_paths or copy.failure:
            return []
        for node, (segment, offset, _) in order.parts.items():
            if segment and node not in copy.chains:
                chain = copy.chains[node] = Chain(order.own_paths, node, segment, offset)
                if earlier := self._inherited.pop((order.attempt, node), None):
                    (chain.offset, chain.read_bytes), chain.consumed = earlier, True
        return list(copy.chains.values())

    def _last_chains(self, copy: _Copy) -> list[Chain]:
        """All that is left to copy of an attempt that has ended."""
        chains, order = self._own_chains(copy), copy.order
        if order.shared_paths and order.is_last:
            parts = order.parts.items()
            chains += [Chain(order.shared_paths, node, *at[:2]) for node, at in parts if at[0]]
        return chains

    def _note_appended(self) -> None:
        """A file that is replaced needs no such note: the next leader copies it all again."""
        appended = [
            (attempt, chain.node, chain.offset, chain.read_bytes)
            for attempt, copy in self._copies.items()
            if copy.order.appends
            for chain in copy.chains.values()
            if chain.consumed
        ]
        if appended and appended != self._appended:
            self._appended = appended
            self._leader.post(events.FilesAppended(appended))

    async def _rewrite_now(self, files: SharedFiles, question: int) -> None:
        while files.job in self._rewriting or not files.is_current:
            await asyncio.wait([self._rewriting.get(files.job) or self._start_rewrite(files)])
        self._leader.post(events.Answered(question, files.failure))

    def _start_rewrite(self, files: SharedFiles) -> "asyncio.Task[None]":
        async def run() -> None:
            async with self._round:  # wait out a round that may be writing these files
                pass
            await rewrite(self._leader, files)
            del self._rewriting[files.job]
            self._is_due.set()

        task = self._rewriting[files.job] = self._leader.spawn(run())
        return task


def _loss(order: effects.CopyOutput, chains: list[Chain]) -> str | None:
    read_bytes = {chain.node: chain.read_bytes for chain in chains}
    for node, (segment, _, size_bytes) in order.parts.items():
        if size_bytes and (not segment or read_bytes.get(node, size_bytes) < size_bytes):
            return f"the state directory could not take all that it wrote on {node}"
    return None
