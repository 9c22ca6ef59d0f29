"""The collector's rounds: what it copies of running attempts, and of those that have ended."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from nestor.broker.core.jobs import ending
from nestor.broker.core.model.job import Attempt, Job, SharedFiles, Template
from nestor.broker.leader.collector.chains import Chain, copy_some, copy_whole, empty
from nestor.broker.leader.collector.rewriting import rewrite
from nestor.broker.leader.loop import Leader

PERIOD_SECONDS = 0.5

Position = tuple[int, str, int, int]  # attempt, node, offset of the last chunk copied, bytes so far


@dataclass(eq=False)
class _Copy:
    """How far the files of one attempt have come. Paths are by stream."""

    own: dict[int, bytes]
    shared: dict[int, bytes]
    chains: dict[str, Chain] = field(default_factory=dict)  # for its own files, by node
    failure: str | None = None


class Collector:
    def __init__(self, leader: Leader, appended: Iterable[Position]) -> None:
        """`appended` says how far the last leader had come with the attempts that it left."""
        self._leader = leader
        self._state = leader.state
        self._inherited = {(attempt, node): rest for attempt, node, *rest in appended}
        self._appended: list[Position] = []
        self._copies: dict[Attempt, _Copy] = {}
        self._round = asyncio.Lock()
        self._rewriting: dict[int, asyncio.Task[None]] = {}
        self._follow_at = 0.0

    async def run(self) -> None:
        leader, state = self._leader, self._state
        while True:
            await leader.until(lambda: state.collecting)
            async with self._round:
                await self._copy_once()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._follow_at - leader.now()):
                    await leader.until(lambda: state.collector_is_due)

    async def rewrite(self, job: int, template: Template) -> str | None:
        """Bring an array's shared files up to date now. Returns what went wrong, if anything."""
        while job in self._rewriting:
            await asyncio.wait([self._rewriting[job]])
        files = SharedFiles()
        await asyncio.wait([self._start_rewrite(job, template, files)])
        return files.failure

    async def _copy_once(self) -> None:
        leader, state = self._leader, self._state
        state.collector_is_due = False
        attempts = [each for each in state.collecting if self._may_write(each.job)]
        ended = [each for each in attempts if each.awaits_files]
        failures = await empty([path for each in attempts for path in self._stale_paths(each)])
        if leader.now() >= self._follow_at:
            running = [chain for each in attempts for chain in self._own_chains(each)]
            running.sort(key=lambda chain: chain.read_bytes)  # so that a flood starves no other
            failures |= await copy_some(leader, running)
            has_more = any(chain.has_more for chain in running)
            self._follow_at = leader.now() + (0 if has_more else PERIOD_SECONDS)
        last = {each: self._last_chains(each) for each in ended}
        failures |= await copy_whole(leader, [chain for each in last.values() for chain in each])
        for copy in self._copies.values() if failures else ():
            for path in failures.keys() & {*copy.own.values(), *copy.shared.values()}:
                copy.failure = copy.failure or failures[path]
        leader.now()
        for attempt, chains in last.items():
            failure = self._copies.pop(attempt).failure or _loss(attempt, chains)
            ending.on_collected(state, attempt, failure)
        self._note_appended()
        leader.wake()

    def _may_write(self, job: Job) -> bool:
        template = job.template
        is_outdated = template.replaces_shared_files and job.progress.shared_files is None
        if is_outdated and job.id not in self._rewriting:
            self._start_rewrite(job.id, template, SharedFiles())
        return job.id not in self._rewriting

    def _stale_paths(self, attempt: Attempt) -> set[bytes]:
        """The files to empty before any of the attempt's output goes into them."""
        job, template, stale = attempt.job, attempt.job.template, set[bytes]()
        if (copy := self._copies.get(attempt)) is None:
            paths = template.paths(job.id, attempt.position, attempt.tries.number)
            own = {s: paths[s] for s in attempt.collected if s not in template.shared_streams}
            shared = {s: paths[s] for s in attempt.collected if s in template.shared_streams}
            copy = self._copies[attempt] = _Copy(own, shared)
            if not template.spec.append:
                stale.update(own.values())
        if files := job.progress.shared_files:
            stale |= set(copy.shared.values()) - files.current
            files.current.update(copy.shared.values())
            copy.failure = copy.failure or files.failure
        return stale

    def _own_chains(self, attempt: Attempt) -> list[Chain]:
        copy = self._copies[attempt]
        if not copy.own or copy.failure:
            return []
        for node, (segment, offset, _) in attempt.output.items():
            if segment and node not in copy.chains:
                chain = copy.chains[node] = Chain(copy.own, node, segment, offset)
                if earlier := self._inherited.pop((attempt.id, node), None):
                    (chain.offset, chain.read_bytes), chain.consumed = earlier, True
        return list(copy.chains.values())

    def _last_chains(self, attempt: Attempt) -> list[Chain]:
        """All that is left to copy of an attempt that has ended."""
        chains, shared = self._own_chains(attempt), self._copies[attempt].shared
        if shared and ending.is_last(attempt):
            parts = attempt.output.items()
            chains += [Chain(shared, node, *part[:2]) for node, part in parts if part[0]]
        return chains

    def _note_appended(self) -> None:
        """A file that is replaced needs no such note: the next leader copies it all again."""
        appended = [
            (attempt.id, chain.node, chain.offset, chain.read_bytes)
            for attempt, copy in self._copies.items()
            if attempt.job.template.spec.append
            for chain in copy.chains.values()
            if chain.consumed
        ]
        if appended and appended != self._appended:
            self._appended = self._state.changes.rows.facts["appended"] = appended
            self._state.changes.urgent = True

    def _start_rewrite(
        self, job: int, template: Template, files: SharedFiles
    ) -> "asyncio.Task[None]":
        async def run() -> None:
            async with self._round:  # which may be writing this job's files
                if active := self._state.jobs.get(job):
                    active.progress.shared_files = files
            await rewrite(self._leader, job, template, files)
            del self._rewriting[job]
            self._state.collector_is_due = True
            self._leader.wake()

        task = self._rewriting[job] = self._leader.spawn(run())
        return task


def _loss(attempt: Attempt, chains: list[Chain]) -> str | None:
    read_bytes = {chain.node: chain.read_bytes for chain in chains}
    for node, (segment, _, size_bytes) in attempt.output.items():
        if size_bytes and (not segment or read_bytes.get(node, size_bytes) < size_bytes):
            return f"the state directory could not take all that it wrote on {node}"
    return None
