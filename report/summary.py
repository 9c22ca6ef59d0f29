"""The report of an instance, and how the records of its tree are summed up into one."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any

from nestor.api._requests.glance import instance_name
from nestor.api._transport.finding import Uri, find_instance
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import BlockingWaiter, finish
from nestor.protocol import operations
from nestor.protocol.states import INTERRUPTED, PENDING, RUNNING, STATES
from nestor.protocol.text import shortened
from nestor.report.distribution import Spread
from nestor.report.failures import Failure, Failures
from nestor.report.recorded import ask, usage
from nestor.report.records import Attempt, Job, Purged, read_tree
from nestor.report.requests import Request, Requests
from nestor.report.timeline import Timeline

MOST_CHILDREN = 100  # that are listed; all are counted
_SHORTEST_RUN_SECONDS = 0.001


@dataclass
class Child:
    id: str
    name: str
    state: str
    elements: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATES, 0))  # its own


@dataclass(frozen=True)
class Report:
    """Its figures cover the children at every depth. Times are in seconds."""

    name: str
    state: str  # of the instance
    nodes: int
    total: dict[str, float]  # by pool
    scheduler: str
    started_at: float | None  # the first submission
    makespan: float
    elements: dict[str, int]  # by state
    purged: int  # jobs, which all other figures leave out
    reruns: int  # attempts after an element's first
    wait: Spread | None  # from submission to the first start
    utilization: dict[str, float]  # by pool: the share that jobs other than children held
    failures: list[Failure]
    requests: list[Request]
    children: list[Child]
    child_count: int
    timeline: Timeline = field(repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        named = (each.name for each in fields(self) if each.name != "timeline")
        return {name: _plain(getattr(self, name)) for name in named}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def read_report(uri: Uri | None = None, *, path: str | None = None) -> Report:
    """Of the instance that `nestor.api.connect` would reach, whether it is live or has ended."""
    with closing(Session(BlockingWaiter(), *find_instance(uri))) as root:
        return _summarize(finish(root.walk(path or "")))


def _summarize(session: Session) -> Report:
    info, total = ask(session, operations.info()), dict(usage(session)["total"])
    first, last, has_work = ask(session, operations.extent())
    end = time.time() if has_work and session.live else last
    sums = _Sums(Timeline(first or 0, max(end - first, _SHORTEST_RUN_SECONDS) if first else 1))
    for record in read_tree(session):
        if isinstance(record, Job):
            sums.add_job(record, is_live=info["pid"] is not None)
        elif isinstance(record, Attempt):
            sums.add_attempt(record)
        elif isinstance(record, Purged):
            sums.purged += record.jobs
        else:
            job, state, positions = record
            reason = f"{state} in a fan-out, with no attempt on record"
            for position in positions:
                sums.failures.add(job, position, reason, None)
    timeline = sums.timeline
    return Report(
        name=instance_name(info),
        state=info["state"],
        nodes=len(info["nodes"]),
        total=total,
        scheduler=info["scheduler"],
        started_at=first,
        makespan=timeline.seconds if first else 0.0,
        elements={state: sums.elements[state] for state in STATES},
        purged=sums.purged,
        reruns=sums.reruns,
        wait=timeline.waits.spread(),
        utilization={
            pool: timeline.pool_seconds[pool] / (timeline.capacity(pool, amount) * timeline.seconds)
            for pool, amount in total.items()
            if amount
        },
        failures=sums.failures.commonest(session),
        requests=sums.requests.largest(),
        children=list(sums.children.values()),
        child_count=sums.child_count,
        timeline=timeline,
    )


class _Sums:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.failures = Failures()
        self.requests = Requests()
        self.elements: Counter[str] = Counter()
        self.children: dict[str, Child] = {}  # by prefix
        self.child_count = self.reruns = self.purged = 0

    def add_job(self, job: Job, *, is_live: bool) -> None:
        row = job.row
        counts = {state: getattr(row, state) for state in STATES if state != PENDING}
        counts[RUNNING] *= is_live  # what was cut off will run again
        counts[PENDING] = row.size - sum(counts.values())
        self.elements.update(counts)
        if parent := self.children.get(job.prefix):
            parent.elements = {state: parent.elements[state] + counts[state] for state in STATES}
        if job.spec.child is None:
            self.timeline.add_job(job)
            return
        self.child_count += 1
        if len(self.children) < MOST_CHILDREN:
            state = max(counts, key=counts.__getitem__)
            self.children[f"{job.id}/"] = Child(job.id, shortened(row.name), state)

    def add_attempt(self, attempt: Attempt) -> None:
        job, run, _, is_failure = attempt
        self.reruns += run.number > 1
        if is_failure:
            self.failures.add(job, run.position, run.reason or run.state, run.nodes)
        if job.spec.child is not None:
            return  # what it held is counted where its own jobs held it
        self.timeline.add_attempt(attempt)
        if run.ended_at is not None and run.state != INTERRUPTED:
            self.requests.add(attempt, max(run.ended_at - run.started_at, 0))
