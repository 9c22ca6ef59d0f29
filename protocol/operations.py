"""Every operation that an instance can be asked for, with its arguments and its reply.

A client calls an entry to make a request, as in `session.ask(operations.cancel(jobs=["7"]))`. The
leader checks a request's arguments against the entry. Whatever serves an operation is listed beside
its entry, so that mypy holds the client, the leader and the reader of an ended instance to one
signature. The strings are the names on the wire.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from nestor.protocol.arrays import Ranges
from nestor.protocol.holdings import Consent, GiveBack, Grow, Holdings
from nestor.protocol.loans import Chunk, ChunkReport, LoanNews
from nestor.protocol.requests import Operation, P, R, Submitted
from nestor.protocol.shape import Shape
from nestor.protocol.spec import Dependency
from nestor.protocol.states import FAILED, STATES, TIMEOUT
from nestor.protocol.store import Admission, Step, Stored, Update

if TYPE_CHECKING:
    from nestor.protocol import replies

BY_NAME: dict[str, Operation[..., Any]] = {}

Ids = Sequence[str] | None  # None is all jobs, among which the filters choose
SentJob = tuple[int, list[bytes], str | None, str | None]  # its spec's number, argv, name and key
Cursor = tuple[str, str, int, bool]  # node, segment, offset, and whether the chunk there was read


def _operation(
    name: str, read_reply: Callable[[Any], Any] = lambda body: body
) -> Callable[[Callable[P, R]], Operation[P, R]]:
    def declare(signature: Callable[P, R]) -> Operation[P, R]:
        operation = Operation(name, signature, read_reply)
        BY_NAME[name] = operation
        return operation

    return declare


def _replies() -> Any:
    """Imported late, since the commands that must start quickly read no named tuple from it."""
    from nestor.protocol import replies

    return replies


def _rows(kind: Any, rows: Iterable[Any]) -> list[Any]:
    return list(map(kind._make, rows))


def _page(kind: Any, key: str, page: dict[str, Any]) -> dict[str, Any]:
    return page | {key: _rows(kind, page[key])}


# Submitting and controlling jobs. Those that return ids name the jobs that they changed.


@_operation("submit", lambda body: _rows(Submitted, body))
def submit(
    *,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[SentJob],
    command: bool = False,
    after: list[tuple[Dependency, ...]] | None = None,
) -> list[Submitted]:
    """`command` says that COMMAND submits. `after` has the dependencies of a workflow's jobs."""


@_operation("cancel")
def cancel(*, jobs: Ids, state: str | None = None, name: str | None = None) -> list[str]: ...


@_operation("signal")
def signal(
    *, jobs: Ids, number: int, state: str | None = None, name: str | None = None
) -> list[str]: ...


@_operation("hold")
def hold(*, jobs: Ids, state: str | None = None, name: str | None = None) -> list[str]: ...


@_operation("release")
def release(*, jobs: Ids, state: str | None = None, name: str | None = None) -> list[str]: ...


@_operation("update")
def update(
    *, jobs: Ids, changes: dict[str, Any], state: str | None = None, name: str | None = None
) -> list[str]: ...


@_operation("retry")
def retry(
    *,
    jobs: Ids,
    states: Sequence[str] = (FAILED, TIMEOUT),
    name: str | None = None,
    changes: dict[str, Any] | None = None,
) -> list[str]: ...


@_operation("purge")
def purge(
    *, jobs: Ids, states: Sequence[str], name: str | None, older_than: float | None
) -> tuple[list[str], int]:
    """The reply also has the bytes that were freed."""


@_operation("wait")
def wait(*, jobs: Ids, ignoring: int | None = None, timeout: float | None = None) -> bool:
    """True once the ends of the jobs are on record, and False if the time runs out first."""


@_operation("await_child")
def await_child(*, job: int, timeout: float | None = None) -> None:
    """Answered once the job runs or has ended."""


# The streams of running jobs


@_operation("stdin")
def stdin(*, job: str, data: bytes) -> bool:
    """The reply says whether the task may want more. Empty data is the end of the input."""


@_operation("execute")
def execute(*, attempt: int, node: str, argv: list[bytes]) -> int:
    """Run one more process within an attempt, for `mpirun`. The reply is its exit status."""


@_operation("read_output", lambda body: _rows(_replies().OutputPage, body))
def read_output(
    *, cursors: list[Cursor], last_bytes: int | None = None
) -> "list[replies.OutputPage]":
    """The reply has a page for each cursor."""


# The records of jobs. A page names the `next` one, or None if it is the last.


@_operation("status")
def status(
    *,
    jobs: Sequence[int] | None = None,
    overview: bool = False,
    states: Sequence[str] = STATES,
    of_elements: bool = False,
    name: str | None = None,
    start: int = 0,
) -> "replies.JobsPage": ...


@_operation("elements")
def elements(
    *, job: str, states: Sequence[str] = STATES, start: int = 0
) -> "replies.ElementsPage": ...


@_operation("outputs", lambda body: _page(_replies().ElementOutput, "elements", body))
def outputs(
    *, job: str, attempt: int | None = None, start: int = 0, skip: bool = False
) -> "replies.OutputsPage": ...


@_operation("counts")
def counts(*, children: Sequence[int] = ()) -> "replies.Counts": ...


@_operation("events", lambda body: _page(_replies().EventRow, "events", body))
def events(
    *,
    after: int = 0,
    job: int | None = None,
    of_instance: bool = False,
    indexes: tuple[int, int] | None = None,
    wait: float = 0,
) -> "replies.EventsPage":
    """A live instance waits so many seconds for an event, if there is none yet."""


@_operation("last_event")
def last_event() -> int: ...


@_operation("glance")
def glance(*, limit: int) -> "replies.Glanced":
    """All that `nestor top` shows of an instance, in one reply of bounded size."""


# The whole history, for a report or a replay


@_operation("recorded_graph")
def recorded_graph() -> dict[str, Any] | None:
    """The resource graph, packed, as it was when the instance last opened or ended."""


@_operation("extent", lambda body: _replies().Extent._make(body))
def extent() -> "replies.Extent": ...


@_operation("submissions", lambda body: _page(_replies().Submission, "rows", body))
def submissions(*, start: int = 0) -> "replies.SubmissionsPage": ...


@_operation("circumstances", lambda body: _rows(_replies().Circumstances, body))
def circumstances(*, first_job: int, last_job: int) -> "list[replies.Circumstances]": ...


@_operation("runs", lambda body: _rows(_replies().Run, body))
def runs(*, after: tuple[int, int, int], last_job: int) -> "list[replies.Run]": ...


@_operation("failed_spans")
def failed_spans(*, job: int, start: int = 0) -> "replies.SpansPage": ...


# The instance as a whole


@_operation("info")
def info() -> "replies.Info": ...


@_operation("resources")
def resources(*, format: Literal["dot", "graphml"] | None = None) -> "replies.Usage | str":
    """With a format, the reply is the graph as text."""


@_operation("drain")
def drain(*, nodes: list[str], reason: str | None = None) -> None: ...


@_operation("undrain")
def undrain(*, nodes: list[str]) -> None: ...


@_operation("plugins")
def plugins(
    *, scheduler: str | None = None, placement: str | None = None, predictor: str | None = None
) -> "replies.Plugins":
    """Swap the plugins that are given. The reply has those in use and those available."""


@_operation("stop")
def stop(*, by_command: bool = False) -> None: ...


@_operation("command_ended")
def command_ended(*, status: int) -> None:
    """From a client that stands in for COMMAND."""


# Changing the size of this instance or, given `job`, of a job that runs in it


@_operation("grow")
def grow(
    *, shape: Shape, seconds: float = 0, timeout: float | None = None, job: str | None = None
) -> str | None:
    """The reply is None once the resources can be used, or else why they were denied."""


@_operation("shrink")
def shrink(
    *, shape: Shape, seconds: float = 0, force: bool = False, job: str | None = None
) -> None: ...


# What a running job asks of the instance that runs it


@_operation("attempt_of")
def attempt_of(*, job: str) -> int: ...


@_operation("holdings", lambda body: body and Holdings.read(body))
def holdings(*, attempt: int, after: int = 0, timeout: float | None = None) -> Holdings | None:
    """What an attempt holds, once that is newer than version `after`; None if time runs out."""


@_operation("acknowledge")
def acknowledge(*, attempt: int, version: int) -> None:
    """The job uses no more than this version of its holdings."""


# What a child's leader asks of its parent


@_operation("new_leader", Holdings.read)
def new_leader(*, attempt: int) -> Holdings:
    """From now on the parent hears no earlier leader of this child."""


@_operation("clock")
def clock() -> float: ...


@_operation("count_results")
def count_results(*, attempt: int) -> int:
    """How many earlier attempts of the child were not merely cut off."""


@_operation("grant_more", Consent.read)
def grant_more(*, attempt: int, grow: Grow) -> Consent: ...


@_operation("withdraw", Consent.read)
def withdraw(*, attempt: int, token: bytes) -> Consent:
    """Give up a `grant_more`, unless it has been decided."""


@_operation("take_back", Consent.read)
def take_back(*, attempt: int, given: GiveBack) -> Consent: ...


@_operation("out_of_time")
def out_of_time(*, attempt: int) -> None:
    """The child's work did not fit before its end."""


@_operation("exchange", lambda body: body and Chunk._make(body))
def exchange(
    *,
    attempt: int,
    sequence: int,
    held: list[tuple[int, Ranges]],
    reports: list[ChunkReport],
    wanted: int,
    least: int,
) -> Chunk | None:
    """Report on the chunks of a fan-out, and borrow another. `held` is what was on loan before."""


@_operation("loan_news", LoanNews._make)
def loan_news(*, attempt: int) -> LoanNews:
    """Answered once there is some."""


# The key-value store. Followers answer `kvs_get`, `kvs_wait`, `kvs_sync` and `kvs_arrive` too.


@_operation("kvs_get")
def kvs_get(*, key: str) -> Stored: ...


@_operation("kvs_wait")
def kvs_wait(*, key: str, after: int, wait: float) -> Stored | None: ...


@_operation("kvs_sync", Update._make)
def kvs_sync(*, since: int, at_least: int, keys: list[str], wait: float) -> Update: ...


@_operation("kvs_version")
def kvs_version() -> int: ...


@_operation("kvs_stats")
def kvs_stats() -> dict[str, int]: ...


@_operation("kvs_names")
def kvs_names(*, directory: str, start: str) -> "replies.NamesPage": ...


@_operation("kvs_items")
def kvs_items(*, directory: str, start: str) -> "replies.ItemsPage": ...


@_operation("kvs_changes")
def kvs_changes(*, directory: str, cursor: int, wait: float) -> "replies.ChangesPage": ...


@_operation("kvs_commit")
def kvs_commit(*, steps: list[Step]) -> tuple[int, Sequence[Any]]:
    """The reply has the version, and a result for each step."""


@_operation("kvs_arrive")
def kvs_arrive(*, fence: str, count: int, arrivals: list[bytes]) -> list[Admission | str]:
    """The arrivals of many clients. Each is packed, so that a bad one spoils no other."""


@_operation("kvs_give_up")
def kvs_give_up(*, ticket: bytes) -> tuple[int | None, int]:
    """The reply has the version if the fence was passed after all, and how many arrived."""
