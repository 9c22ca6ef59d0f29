"""Failures by cause, which Nestor knows, and within a cause by the message in their output.

All are counted. Output is read of a bounded number: when there are more, the commonest cause
gives up a random half of its sample, so that a rare cause is still read in full.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

from nestor.api._requests.logs import read_logs
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import iterate
from nestor.protocol.errors import NestorError
from nestor.protocol.outputs import batches, by_job, tails
from nestor.protocol.text import shortened
from nestor.report.likeness import in_common, pattern
from nestor.report.messages import read_ending
from nestor.report.names import stem
from nestor.report.records import Job

MOST_CAUSES = 20
MOST_GROUPS = 10  # of one cause
MOST_READ = 10_000  # elements
EXAMPLES = 3  # of one cause or group, each of a job with another name
LISTED_JOBS = 10  # of one group
LAST_LINES, LAST_BYTES = 6, 1000
_TAIL_BYTES = 16 * 2**10  # MPI's own words after an error take several hundred bytes a rank
_MESSAGE_CHARACTERS = 200
_KEPT_CAUSES = 1000
_OTHER_CAUSES, _OTHER_MESSAGES = "other causes", "other messages"
_CULPRIT = re.compile(r"^rank \d+ on \S+ ")
_EXITED, _KILLED = ("exited with",), ("killed by", "reached its time limit")


@dataclass
class Example:
    id: str
    name: str
    nodes: str | None
    # The end of its stderr, or else of its stdout. In a group, the lines around the message.
    last_words: str | None = None


@dataclass
class Group:
    message: str | None  # with # where it differs among them; None if their output names no error
    count: int = 0
    jobs: list[str] = field(default_factory=list)  # the first few
    examples: list[Example] = field(default_factory=list)


@dataclass
class Failure:
    cause: str
    count: int = 0
    examples: list[Example] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    unread: int = 0  # those that are in no group, as they are not in the sample

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An executor's cache may hold one from before there were groups."""
        ids = [example.id for example in state["examples"]]
        all_together = Group(None, state["count"], ids, state["examples"])
        vars(self).update({"groups": [all_together], "unread": 0} | state)


class _Element(NamedTuple):
    draw: float  # random; the sample has those with the lowest
    order: tuple[str, int, int]
    example: Example
    was_killed: bool


@dataclass
class _Cause:
    text: str
    count: int = 0
    sample: list[_Element] = field(default_factory=list)
    share: float = 1.0  # of its elements that get into the sample


class Failures:
    def __init__(self) -> None:
        self._causes: dict[str, _Cause] = {}
        self._cause_of = lru_cache(_KEPT_CAUSES)(self._find_cause)
        self._sampled = 0
        self._random = Random(0)  # so that the same run gives the same report

    def add(self, job: Job, position: int, reason: str, nodes: str | None) -> None:
        cause = self._cause_of(reason := _CULPRIT.sub("", reason))
        cause.count += 1
        if (draw := self._random.random()) >= cause.share:
            return
        order = job.prefix, job.row.id, position
        example = Example(
            job.element(position), shortened(job.row.name), nodes and shortened(nodes)
        )
        cause.sample.append(_Element(draw, order, example, reason.startswith(_KILLED)))
        self._sampled += 1
        if self._sampled > MOST_READ:
            self._halve_largest_sample()

    def _find_cause(self, reason: str) -> _Cause:
        """An exit status tells causes apart. The path or node in a failure to start does not."""
        key = reason if reason.startswith(_EXITED + _KILLED) else pattern(reason)
        if key not in self._causes and len(self._causes) >= _KEPT_CAUSES:
            key = reason = _OTHER_CAUSES
        cause = self._causes.setdefault(key, _Cause(reason))
        cause.text = in_common(cause.text, reason)
        return cause

    def _halve_largest_sample(self) -> None:
        cause = max(self._causes.values(), key=lambda each: len(each.sample))
        cause.sample.sort(key=lambda element: element.draw)
        kept = len(cause.sample) // 2
        cause.share = cause.sample[kept].draw
        self._sampled -= len(cause.sample) - kept
        del cause.sample[kept:]

    def commonest(self, session: Session) -> list[Failure]:
        """The counts add up to all failures: the last entry may stand for the rare causes."""
        causes = sorted(self._causes.values(), key=lambda c: (c.text == _OTHER_CAUSES, -c.count))
        if len(causes) > MOST_CAUSES:
            rare = causes[MOST_CAUSES - 1 :]
            sample = [element for cause in rare for element in cause.sample]
            causes[MOST_CAUSES - 1 :] = [_Cause(_OTHER_CAUSES, sum(c.count for c in rare), sample)]
        return [_summarize(session, cause) for cause in causes]


def _summarize(session: Session, cause: _Cause) -> Failure:
    text = shortened(cause.text, _MESSAGE_CHARACTERS)
    failure = Failure(text, cause.count, unread=cause.count - len(cause.sample))
    groups: dict[str | None, Group] = {}
    sample = sorted(cause.sample, key=lambda element: element.order)
    for element, ends in zip(sample, _read(session, sample), strict=True):
        example = element.example
        message, quote = read_ending(ends, was_killed=element.was_killed)
        group = groups.setdefault(message and pattern(message), Group(message))
        group.message = group.message and message and in_common(group.message, message)
        group.count += 1
        if len(group.jobs) < LISTED_JOBS:
            group.jobs.append(example.id)
        _offer(failure.examples, replace(example, last_words=_last_words(ends)))
        _offer(group.examples, replace(example, last_words=quote or _last_words(ends)))
    failure.groups = _largest(list(groups.values()))
    return failure


def _read(session: Session, sample: list[_Element]) -> Iterator[dict[str, bytes]]:
    for batch, jobs in batches(element.example.id for element in sample):
        try:
            pieces = iterate(read_logs(session, batch, False, None, _TAIL_BYTES))
            found = [tails(own, _TAIL_BYTES) for own in by_job(pieces, jobs)]
        except NestorError as error:
            notice = f"(its output cannot be read: {error})".encode(errors="replace")
            found = [{"stdout": b"", "stderr": b"", "notice": notice}] * len(jobs)
        yield from found


def _last_words(ends: dict[str, bytes]) -> str | None:
    tail = ends["stderr"].rstrip() or ends["stdout"].rstrip() or ends["notice"].rstrip()
    lines = tail[-LAST_BYTES:].splitlines()[-LAST_LINES:]
    return b"\n".join(lines).decode(errors="replace") or None


def _offer(examples: list[Example], new: Example) -> None:
    if len(examples) < EXAMPLES and all(stem(each.name) != stem(new.name) for each in examples):
        examples.append(new)


def _largest(groups: list[Group]) -> list[Group]:
    """The last one may stand for the rare messages."""
    groups.sort(key=lambda group: -group.count)
    if len(groups) > MOST_GROUPS:
        rare = groups[MOST_GROUPS - 1 :]
        jobs = [job for group in rare for job in group.jobs][:LISTED_JOBS]
        examples = [group.examples[0] for group in rare[:EXAMPLES]]
        count = sum(group.count for group in rare)
        groups[MOST_GROUPS - 1 :] = [Group(_OTHER_MESSAGES, count, jobs, examples)]
    for group in groups:
        group.message = group.message and shortened(group.message, _MESSAGE_CHARACTERS)
    return groups
