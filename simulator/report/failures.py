"""Failures grouped by cause, with examples and what those wrote last."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from nestor.api.logs import read_logs
from nestor.api.session import Session
from nestor.api.waiters import iterate
from nestor.protocol.errors import NestorError
from nestor.protocol.text import shortened
from nestor.simulator.report.names import stem
from nestor.simulator.report.records import Job

MOST_CAUSES = 20
EXAMPLES = 3  # of one cause, each of a job with another name
LAST_LINES, LAST_BYTES = 6, 1000
LONGEST_READ_BYTES = 16 * 2**20  # output can only be read from its start
_KEPT_CAUSES = 1000
_OTHER = "other causes"
_CULPRIT = re.compile(r"^rank \d+ on \S+ ")


@dataclass
class Example:
    id: str
    name: str
    nodes: str | None
    last_words: str | None = None  # the end of its stderr, or else of its stdout


@dataclass
class Failure:
    cause: str
    count: int = 0
    examples: list[Example] = field(default_factory=list)


class Failures:
    def __init__(self) -> None:
        self._by_cause: dict[str, Failure] = {}

    def add(self, job: Job, position: int, reason: str, nodes: str | None, count: int = 1) -> None:
        cause = shortened(_CULPRIT.sub("", reason), 200)
        if cause not in self._by_cause and len(self._by_cause) >= _KEPT_CAUSES:
            cause = _OTHER
        failure = self._by_cause.get(cause) or self._by_cause.setdefault(cause, Failure(cause))
        failure.count += count
        examples, name = failure.examples, shortened(job.row.name)
        if len(examples) < EXAMPLES and all(stem(each.name) != stem(name) for each in examples):
            examples.append(Example(job.element(position), name, nodes and shortened(nodes)))

    def commonest(self, session: Session) -> list[Failure]:
        """The counts add up to all failures: the last entry may stand for the rare causes."""
        failures = sorted(self._by_cause.values(), key=lambda f: (f.cause == _OTHER, -f.count))
        if len(failures) > MOST_CAUSES:
            rare = failures[MOST_CAUSES - 1 :]
            examples = [each.examples[0] for each in rare[:EXAMPLES]]
            failures[MOST_CAUSES - 1 :] = [Failure(_OTHER, sum(f.count for f in rare), examples)]
        for failure in failures:
            for example in failure.examples:
                example.last_words = _last_words(session, example.id)
        return failures


def _last_words(session: Session, job: str) -> str | None:
    tails: defaultdict[str, bytes] = defaultdict(bytes)
    read_bytes = 0
    try:
        for _, _, stream, data in iterate(read_logs(session, job, follow=False, attempt=None)):
            tails[stream] = (tails[stream] + data)[-LAST_BYTES:]
            if (read_bytes := read_bytes + len(data)) > LONGEST_READ_BYTES:
                return f"(its output is too long to quote; see `nestor logs {job}`)"
    except NestorError as error:
        return f"(its output cannot be read: {error})"
    tail = tails["stderr"].rstrip() or tails["stdout"].rstrip() or tails["notice"].rstrip()
    return b"\n".join(tail.splitlines()[-LAST_LINES:]).decode(errors="replace") or None
