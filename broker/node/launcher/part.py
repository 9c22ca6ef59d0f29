"""One attempt's tasks on this node, from their start until the last descendant is gone."""

import math
import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from nestor.broker.node.captured_scripts import CapturedScripts
from nestor.broker.node.launcher.environment import Environment
from nestor.broker.node.launcher.files import Files
from nestor.broker.node.launcher.notes import Notes
from nestor.broker.node.launcher.spawn import Spawner, SpawnError, search_path
from nestor.broker.node.launcher.streams import Capture, Feed
from nestor.broker.node.mpi.services import PMI_DESCRIPTOR, Wireup, mpirun_variables, write_hostfile
from nestor.broker.node.poller import Poller
from nestor.broker.node.start_failures import CANNOT_RUN, NOT_FOUND, explain_not_found
from nestor.broker.processes import LINEAGE, signal_name
from nestor.protocol.invocation import STDERR, STDOUT
from nestor.protocol.orders import Answer, Execute, Launch, Report, Slot, Variables
from nestor.protocol.states import BACKGROUND_KILLED, COMPLETED, FAILED
from nestor.storage.output.segments import SegmentWriter


class Facilities(NamedTuple):
    """What the launcher provides to every part."""

    node: str
    uri: str
    runtime_dir: str
    lineage: bytes
    null_input: int
    poller: Poller
    spawner: Spawner
    scripts: CapturedScripts
    writer: SegmentWriter
    report: Callable[[Report], None]
    notes: Notes
    failed: "Callable[[AttemptPart], None]"
    keep_in_touch: Callable[[], None]  # with the broker; to be called between steps that may block


class Outcome(NamedTuple):
    state: str
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None


_SUCCESS = Outcome(COMPLETED, 0)
_TEMPORARY_DIRECTORIES = (b"TMPDIR", b"TMP", b"TEMP")
_LEFTOVERS_NAMED = 3


class AttemptPart:
    def __init__(
        self,
        launch: Launch,
        slot: Slot,
        environment: Environment,
        facilities: Facilities,
        now: float,
    ) -> None:
        self.launch = launch
        self.slot = slot
        self.started_at = now
        self.mark = b"%s%d/" % (facilities.lineage, launch.attempt)
        self.ranks: dict[int, int] = {}  # of the living tasks, by pid
        self.executed: dict[int, int] = {}  # the questions that `Execute` asked, by pid
        self.sessions: list[int] = []
        self.outcome = _SUCCESS  # the first thing that went wrong
        self.cpu_seconds = 0.0
        self.max_rss_bytes = 0
        self.limit_at = math.inf
        self.warn_at = math.inf
        self.kill_at = math.inf  # finite once the part has been told to end
        self.got_sigkill = False
        self.give_up_at = math.inf  # on the processes that SIGKILL does not end
        self.is_given_up = False
        self.ended_by_itself = False  # and left processes behind
        self.capture = Capture(
            launch.attempt, facilities.poller, facilities.writer, facilities.report
        )
        self.feed: Feed | None = None
        self.wireup: Wireup | None = None
        self._facilities = facilities
        self._environment = environment
        self._variables = {**launch.variables, LINEAGE: self.mark}
        self._argv = launch.argv
        self._files: Files | None = None
        self._execute_streams: tuple[int, ...] = ()
        self._hostfile: str | None = None
        if launch.time_limit is not None:
            self.set_limit(launch.time_limit)

    @property
    def awaits_mpirun(self) -> bool:
        """Whether this is a part with no task, kept open for `mpirun` to start some."""
        return not self.slot.tasks and self.kill_at == math.inf and self.outcome is _SUCCESS

    def set_limit(self, time_limit: float | None) -> None:
        earlier = self.limit_at
        self.limit_at = math.inf if time_limit is None else self.started_at + time_limit
        if self.launch.warning and self.limit_at != earlier:
            # Not before the task has had a moment to install its handler.
            self.warn_at = max(self.limit_at - self.launch.warning[1], self.started_at + 1)

    def start(self) -> None:
        opened: list[int] = []
        try:
            self._enter()
            self._find_program()
            self._prepare_environment()
            streams = self._open_streams(opened)
            for local_rank in range(len(self.slot.tasks)):
                self._spawn_task(local_rank, streams, opened)
                self._facilities.keep_in_touch()
        except SpawnError as error:
            self._fail_to_start(error.exit_code, str(error))
        except OSError as error:
            node = self._facilities.node
            self._fail_to_start(CANNOT_RUN, f"cannot start on {node}: {error.strerror}")
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _fail_to_start(self, exit_code: int, reason: str) -> None:
        self._facilities.notes.add("spawn-failed", reason, self.launch)
        self.note(Outcome(FAILED, exit_code, None, reason))

    def execute(self, order: Execute) -> int | None:
        facilities, rank = self._facilities, self.slot.first_rank
        try:
            self._enter()
            # A pipe stays open as long as the part, so all these processes share two.
            if not self._execute_streams:
                outputs = [self.capture.open(rank, STDOUT), self.capture.open(rank, STDERR)]
                self._execute_streams = (facilities.null_input, *outputs)
            pid = self._spawn(order.argv, *self.slot.whole, self._execute_streams)
        except (SpawnError, OSError):
            facilities.report(Answer(order.question, CANNOT_RUN))
            return None
        self.executed[pid] = order.question
        self.sessions.append(pid)
        return pid

    def reaped(self, pid: int, status: int, usage: resource.struct_rusage) -> None:
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        self.max_rss_bytes = max(self.max_rss_bytes, usage.ru_maxrss * 1024)
        code = os.waitstatus_to_exitcode(status)
        if pid in self.executed:
            self._facilities.report(
                Answer(self.executed.pop(pid), code if code >= 0 else 128 - code)
            )
            return
        rank = self.ranks.pop(pid)
        if self.wireup:
            self.wireup.read(rank)  # its last message may be an abort
        who = f"rank {rank} on {self._facilities.node} " if self.slot.size > 1 else ""
        if code < 0:
            self.note(Outcome(FAILED, None, -code, f"{who}killed by {signal_name(-code)}"))
        elif code > 0:
            cause = self._why_not_found() if code == NOT_FOUND else None
            self.note(Outcome(FAILED, code, None, cause or f"{who}exited with status {code}"))
        elif self.wireup and self.wireup.server.unfinished(rank):
            self.note(Outcome(FAILED, 1, None, f"{who}exited without MPI_Finalize"))

    def note(self, outcome: Outcome) -> None:
        """Record what went wrong. The first cause stands, and takes the first exit status."""
        known = self.outcome
        if known is _SUCCESS:
            self.outcome = outcome
            if outcome.state == FAILED:
                self._facilities.failed(self)
        elif known.exit_code is None and known.signal is None:
            self.outcome = known._replace(exit_code=outcome.exit_code, signal=outcome.signal)

    def note_leftovers(self, programs: list[str]) -> None:
        """Work that was killed must not pass for done. The exit status stays the task's own."""
        names = [name for name in dict.fromkeys(programs) if name][:_LEFTOVERS_NAMED]
        if names and self.outcome is _SUCCESS and not self.launch.is_broker:
            reason = f"{BACKGROUND_KILLED} ({', '.join(names)}); end a script with `wait`"
            self.outcome = _SUCCESS._replace(reason=reason)

    def give_up(self, cause: str) -> None:
        """Stop waiting for the processes that are left. The state stays as it is."""
        self.is_given_up = True
        self.ranks.clear()
        while self.executed:
            self._facilities.report(Answer(self.executed.popitem()[1], None))
        reason = self.outcome.reason
        self.outcome = self.outcome._replace(reason=f"{reason}; {cause}" if reason else cause)

    def close(self) -> None:
        self.capture.close()
        if self._files:
            self._files.close(completed=self.outcome.state == COMPLETED)
        if self.launch.script:
            self._facilities.scripts.release(self._argv[0])
        if self.feed:
            self.feed.close()
        if self.wireup:
            self.wireup.close()
        if self._hostfile and os.path.exists(self._hostfile):
            os.unlink(self._hostfile)

    def _enter(self) -> None:
        cwd, is_own = self.launch.cwd, self.launch.submitted_in is not None
        self._facilities.spawner.enter(cwd, self._environment.umask, make=is_own)

    def _find_program(self) -> None:
        launch, program = self.launch, self._argv[0]
        # A directory that was just made holds no `./simulate`, so the submitter's is meant.
        if launch.submitted_in and b"/" in program and not os.path.lexists(program):
            program = os.path.normpath(os.path.join(launch.submitted_in, program))
        if launch.script and self.slot.tasks:
            original = os.path.join(launch.submitted_in or launch.cwd, launch.argv[0])
            program = self._facilities.scripts.place(launch.script, original)
        if program is not self._argv[0]:
            self._argv = (program, *self._argv[1:])

    def _why_not_found(self) -> str | None:
        program = self._argv[0]
        path = os.path.join(self.launch.cwd, program) if b"/" in program else program
        cause = explain_not_found(path, search_path(self._environment, self._variables))
        name = os.fsdecode(self.launch.argv[0])
        return cause and f"cannot run {name!r} on {self._facilities.node}: {cause}"

    def _prepare_environment(self) -> None:
        launch, slot, facilities = self.launch, self.slot, self._facilities
        inherited, environment = self._environment.variables, self._variables
        if b"PWD" not in inherited:
            environment.setdefault(b"PWD", launch.cwd)
        for name in _TEMPORARY_DIRECTORIES:
            if (path := environment.get(name, inherited.get(name))) and not os.access(
                path, os.W_OK
            ):
                environment[name] = b"/tmp"  # it was local to the submitter's node or job
        if slot.size > 1 or launch.hosts_mpirun:
            self._hostfile = f"{facilities.runtime_dir}/hosts-{launch.attempt}"
            write_hostfile(self._hostfile, slot)
            environment[b"NESTOR_HOSTFILE"] = os.fsencode(self._hostfile)
            if launch.hosts_mpirun:
                environment.update(mpirun_variables(self._hostfile, launch.attempt, facilities.uri))
            else:
                self.wireup = Wireup(
                    launch.attempt,
                    slot,
                    facilities.node,
                    facilities.poller,
                    facilities.report,
                    lambda code, reason: self.note(Outcome(FAILED, code or 1, None, reason)),
                )

    def _open_streams(self, opened: list[int]) -> tuple[int | None, ...]:
        """The descriptors that stand in for the defaults. The first node alone has any."""
        launch = self.launch
        streams: list[int | None] = [None, None, None]
        first = self.slot.first_rank == 0 and bool(self.slot.tasks)
        if launch.files and first:
            self._files = Files(launch, self._facilities.spawner, self.capture)
            streams = self._files.open(opened)
        if launch.attached and first and streams[0] is None:
            self.feed = Feed(self._facilities.poller, self._facilities.report)
            opened.append(self.feed.task_end)
            streams[0] = self.feed.task_end
        return tuple(streams)

    def _spawn_task(
        self, local_rank: int, streams: tuple[int | None, ...], opened: list[int]
    ) -> None:
        cpus, variables = self.slot.tasks[local_rank]
        rank = self.slot.first_rank + local_rank
        given_input, given_output, given_error = streams
        descriptors = [
            given_input if given_input and rank == 0 else self._facilities.null_input,
            given_output or self.capture.open(rank, STDOUT),
            given_error or self.capture.open(rank, STDERR),
        ]
        if self.wireup:
            opened.append(self.wireup.open(rank))
            descriptors.append(opened[-1])
            variables = variables | {
                b"PMI_FD": b"%d" % PMI_DESCRIPTOR,
                b"PMI_RANK": b"%d" % rank,
                b"PMI_SIZE": b"%d" % self.slot.size,
            }
        pid = self._spawn(self._argv, cpus, variables, tuple(descriptors))
        self.ranks[pid] = rank
        self.sessions.append(pid)

    def _spawn(
        self,
        argv: tuple[bytes, ...],
        cpus: tuple[int, ...],
        own: Variables,
        descriptors: tuple[int, ...],
    ) -> int:
        """`own` has the variables that describe the process's share of the slot."""
        variables = self._variables | own
        if not self.launch.is_broker:  # a child's tasks get counts of their own
            cores = own[b"NESTOR_CORES"].count(b",") + 1
            if self.launch.hosts_mpirun:  # the process has the cores of all of this node's ranks
                cores = max(cores // (dict(self.slot.layout)[self._facilities.node] or 1), 1)
            variables = self._environment.threads(cores, self.slot.size) | variables
        return self._facilities.spawner.spawn(argv, self._environment, variables, descriptors, cpus)
