"""An instance's own history: each element that ran, with the run time of its last attempt."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import BlockingWaiter
from nestor.protocol import operations
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import format_id
from nestor.protocol.replies import Circumstances, Run, Submission
from nestor.protocol.spec import JobSpec
from nestor.protocol.states import PURGED
from nestor.report.recorded import JobPage, ask, job_pages, runs_between
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Demand
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.builder import TraceBuilder
from nestor.simulator.trace import After, Trace, TraceJob
from nestor.storage.state_dir import StateDir


def read_instance(state_dir: StateDir, hint: str | None, choice: MachineChoice) -> Trace:
    if not state_dir.database.exists():
        raise RefusedError("is no state directory; name one under .nestor/, or a trace file")
    with closing(Session(BlockingWaiter(), state_dir, hint)) as session:
        if (graph := ask(session, operations.recorded_graph())) is None:
            raise RefusedError("has recorded no resources yet; run some jobs in it first")
        machine = choice.for_recorded(ResourceGraph.unpack(graph))
        builder = TraceBuilder(state_dir.path.name, machine)
        max_running: dict[str, int] = {}
        for page in job_pages(session):
            _read_page(session, page, builder)
            max_running |= {str(row.id): spec.max_running for row, spec in page if spec.max_running}
        if purged := ask(session, operations.counts())["purged"]:
            builder.skip(PURGED, None, purged)
        return builder.finish(max_running)


def _read_page(session: Session, page: JobPage, builder: TraceBuilder) -> None:
    first, last = page[0][0].id, page[-1][0].id
    rows = ask(session, operations.circumstances(first_job=first, last_job=last))
    found = {each.id: each for each in rows}
    # One that is missing was purged a moment ago.
    jobs = {row.id: _Job(row, spec, found[row.id]) for row, spec in page if row.id in found}
    replayed: Counter[int] = Counter()
    for run in runs_between(session, first, last):
        if run.final and run.ended_at is not None and run.job in jobs:
            entry = jobs[run.job].replay(run, run.ended_at)
            if run.number > 1:
                builder.note("only the last attempt is replayed", f"job {entry.id}")
            builder.add(entry, f"job {entry.id}")
            replayed[run.job] += 1
    for number, job in jobs.items():
        for cause, count in job.left_out(replayed[number]).items():
            if count > 0:
                builder.skip(cause, f"job {number}", count)


class _Job:
    def __init__(self, row: Submission, spec: JobSpec, circumstances: Circumstances) -> None:
        self._row, self._spec, self._circumstances = row, spec, circumstances
        self._indexes = Indexes(spec.indexes) if spec.indexes else None
        # What the scheduler of the instance was told, for each variant.
        common = Demand(
            spec.shape,
            deadline=spec.deadline,
            program=circumstances.program,
            preemptible=spec.preemptible,
        )
        self._demands = [common._replace(**each._asdict()) for each in spec.all_variants]

    def replay(self, run: Run, ended_at: float) -> TraceJob:
        row, spec = self._row, self._spec
        index = self._indexes.index(run.position) if self._indexes else None
        holds = spec.begin, self._circumstances.released_at
        return TraceJob(
            format_id(row.id, index),
            row.submitted_at,
            max(ended_at - run.started_at, 0.0),
            self._demands[spec.variant_number(run.position)],
            row.name,
            array=str(row.id) if self._indexes else "",
            after=tuple(_prerequisites(spec, index)),
            begin=max((time for time in holds if time and time <= run.started_at), default=None),
        )

    def left_out(self, replayed: int) -> dict[str, int]:
        """Its other elements, by cause."""
        row, in_children = self._row, self._circumstances.in_children
        ran = replayed + in_children  # some may have ended since the row was read
        ended = max(row.completed + row.failed + row.timeout + row.cancelled, ran)
        return {
            "not ended": row.size - ended,
            "run by a child; simulate its directory": in_children,
            "ended without running": ended - ran,
        }


def _prerequisites(spec: JobSpec, index: int | None) -> Iterator[After]:
    """The job did run, so each condition on an outcome was met, and only the order is left."""
    for kind, job, element in spec.dependencies:
        yield After(format_id(job, index if kind == "aftercorr" else element), kind == "afterstart")
