"""Supervisors, and the I/O around each real core. Nothing here decides anything about a job."""

import os
import sqlite3
from functools import partial
from itertools import count
from types import SimpleNamespace

from nestor.broker.core import effects, events
from nestor.broker.core.core import Core
from nestor.broker.core.instance.instance import Setup
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.leader_channel import CommandEnded, Failed, Finished, Ready, Stop
from nestor.protocol.states import COMPLETED, FAILED
from nestor.protocol.validation import read_request
from nestor.resources.graph import NODE, ResourceGraph, Vertex
from nestor.storage.epoch import PLUGIN_KINDS, begin_epoch
from nestor.storage.schema import SCHEMA
from support.simulation.clients import QUERIES, Connection, query
from support.simulation.nodes import Broker

_JOBS_A_VALIDATION = 40  # with more jobs than this, only every so many events are followed by one


class Instance:
    """A state directory, and whatever now runs on it."""

    def __init__(self, world, path, parent=None, job=None):
        self.world, self.path, self.parent, self.job = world, path, parent, job
        self.depth = parent.depth + 1 if parent else 0
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        self.database.executescript(SCHEMA)
        self.disk_is_full = self._is_fan_outs = False
        self.supervisor = self.leader = None
        self.last_word = None  # of its latest leader that ended by itself
        self.brokers, self.connections = [], []
        world.instances[path] = self

    @property
    def home(self):
        """Where the jobs that run here were submitted, which differs in a fan-out."""
        return self.parent.home if self._is_fan_outs else self

    def child(self, settings):
        path = settings.state_dir
        return self.world.instances.get(path) or Instance(
            self.world, path, self, settings.parent_job
        )

    def supervise(self, settings, node, task=None):
        assert self.supervisor is None, f"{self.path} has two supervisors"
        self._is_fan_outs = settings.is_worker
        self.last_word, self.supervisor = None, Supervisor(self, settings, node, task)
        self.supervisor.start_leader()
        return self.supervisor


class Supervisor:
    def __init__(self, instance, settings, node, task):
        self.instance, self.world = instance, instance.world
        self.settings, self.node, self.task = settings, node, task
        self.end_time = settings.time_limit and self.world.now + settings.time_limit
        self.leaders = 0
        self.link = None  # the leader's connection to its parent
        self._told = []  # which each new leader is told too
        self._has_run_command = False

    def start_leader(self):
        instance = self.instance
        if instance.supervisor is not self:
            return
        if instance.parent is None:
            self._lead(None, 0)
            return
        attempt, link = int(self.settings.generation), Connection(instance.parent)
        self.link = link
        link.call(
            operations.new_leader(attempt=attempt),
            lambda holdings: link.call(
                operations.count_results(attempt=attempt), partial(self._lead, holdings)
            ),
        )

    def _lead(self, holdings, results):
        if isinstance(holdings, NestorError) or isinstance(results, NestorError):
            self.on_last_word(Failed("its parent refuses it", lacks_room=False))
            return
        self.instance.leader = leader = Leader(self, holdings, results)
        self.leaders += 1
        for message in self._told:
            leader.post(message)
        for connection in self.instance.connections:
            connection.reconnect()

    def tell(self, message):
        self._told.append(message)
        if self.instance.supervisor is self and self.instance.leader:
            self.instance.leader.post(message)

    def on_ready(self, ready):
        if ready.command and not self._has_run_command:
            self._has_run_command = True
            command = SimpleNamespace(argv=list(map(os.fsdecode, ready.command)))
            seconds, status = self.world.programs[command.argv[0]](command)
            self.world.after(seconds, partial(self.tell, CommandEnded(status)))

    def on_last_word(self, word):
        if self.instance.supervisor is not self:
            return
        self.instance.last_word = word
        self.kill()
        for broker in list(self.instance.brokers):
            broker.terminate()
        if self.task:
            status = word.status if isinstance(word, Finished) else 2
            self.task.end(FAILED if status else COMPLETED, status)

    def crash_leader(self):
        self._end_leader()
        self.world.soon(self.start_leader)

    def terminate(self):
        self.tell(Stop("the instance got SIGTERM", by_signal=True))

    def kill(self):
        if self.instance.supervisor is self:
            self._end_leader()
            self.instance.supervisor = None
            for connection in self.instance.connections:
                connection.on_instance_ended()

    def _end_leader(self):
        if self.link:
            self.link.close()
        if leader := self.instance.leader:
            self.instance.leader, leader.is_alive = None, False
            leader.own.kill()
            for broker in list(self.instance.brokers):
                broker.disconnect()


class Leader:
    def __init__(self, supervisor, holdings, results):
        self.supervisor, self.instance = supervisor, supervisor.instance
        self.world, settings = self.instance.world, supervisor.settings
        self.generation, self.is_alive = settings.generation, True
        self._graph = ResourceGraph.unpack(holdings.graph) if holdings else self.world.machine
        plugins = {kind: spec for kind in PLUGIN_KINDS if (spec := getattr(settings, kind))}
        setup = Setup(
            settings,
            begin_epoch(self.instance.database, settings, self.world.now, plugins, results),
            own_node=self._graph.vertices[supervisor.node],
            other_nodes=tuple(n.name for n in self._graph.nodes if n.name != supervisor.node),
            is_restart=supervisor.leaders > 0,
            end_time=supervisor.end_time,
            machine=None if holdings else self.world.machine,
            holdings=holdings,
            resume_advice="`nestor resume` continues it",
        )
        self.core = Core(setup, self.world.now)
        self.inside = self.core._instance  # for the rules, and for tests of what no client sees
        self.state = self.inside.state
        self.checked = None  # what the rules have last found in order
        self.own = Broker(self.instance, supervisor.node, self.generation)
        self._brokers, self._in_session = {}, set()
        self._ids, self._replies = count(1), {}
        self._events = 0
        self._turn_is_due, self._wakes_at = False, None
        self._rows, self._transactions, self._reads = [], [], []
        self._commit_at, self._is_committing = None, False

    @property
    def is_busy(self):
        """Whether it has yet to act on something."""
        return self._turn_is_due or (
            self._wakes_at is not None and self._wakes_at <= self.world.now
        )

    def post(self, event):
        self._handle(event)
        self._wake()

    def _handle(self, event):
        if not self.is_alive:
            return
        self.world.stirred.add(self.instance)
        self.world.seen[type(event).__name__] += 1
        todo = self.core.handle(event, self.world.now)
        self._events += 1
        if self._events % (len(self.state.jobs) // _JOBS_A_VALIDATION + 1) == 0:
            self.core.validate()
        for effect in todo:
            self._carry_out(effect)

    def _carry_out(self, effect):
        match effect:
            case effects.SendOrders(node, orders):
                if (broker := self._brokers.get(node)) in self._in_session:
                    broker.down.send(partial(broker.obey, orders))
            case effects.Reply(id, body, error):
                self._replies.pop(id)[1](error or body)
            case effects.WakeAt(moment):
                self._wake_at(moment)
            case effects.CommitWithin(seconds):
                self._commit_within(seconds)
            case effects.Write(rows):
                self._rows.append(rows)
            case effects.Transact():
                self._transactions.append(effect)
                self._commit_within(0)
            case effects.Read(question, work):
                self._read(lambda database: self._answer(question, _outcome(work.run, database)))
            case effects.AskParent(question, request):
                self.supervisor.link.call(request, partial(self._answer, question))
            case effects.CopyOutput(attempt, has_ended=True):
                self.world.soon(partial(self.post, events.FilesWritten(attempt, None)))
            case effects.RewriteSharedFiles(question=int(question)):
                seconds = self.world.rewrite_seconds + self.world.delay()
                self.world.after(seconds, partial(self._answer, question, None))
            case Ready():
                self.world.seen["adopted grants"] += len(self.inside.grants.by_attempt)
                self.supervisor.on_ready(effect)
            case Finished() | Failed():
                self.world.after(
                    0.1, lambda: self.is_alive and self.supervisor.on_last_word(effect)
                )

    def _answer(self, question, outcome):
        is_error = isinstance(outcome, NestorError)
        self.post(events.Answered(question, *((None, outcome) if is_error else (outcome,))))

    # Turns

    def _wake(self):
        if not self._turn_is_due:
            self._turn_is_due = True
            self.world.after(0, self._turn)

    def _turn(self):
        self._turn_is_due = False
        self._handle(events.Turn())

    def _wake_at(self, moment):
        if self._wakes_at is None or moment < self._wakes_at:
            self._wakes_at = moment
            self.world.at(max(moment, self.world.now + 1e-4), partial(self._on_timer, moment))

    def _on_timer(self, moment):
        if self._wakes_at == moment:
            self._wakes_at = None
            self._wake()

    # Clients

    def serve(self, connection, envelope, reply):
        """`reply` gets the result, or the error."""
        request = _outcome(read_request, envelope)
        if isinstance(request, NestorError):
            reply(request)
        elif request.operation in QUERIES:
            view = lambda: self.core.view(self.world.now)  # noqa: E731
            read = partial(self._read, lambda db: reply(_outcome(query, db, request, view)))
            self._flush(read) if view().needs_commit else read()
        else:
            self._replies[id := next(self._ids)] = (connection, reply)
            self.post(events.Requested(id, request, envelope))

    def hang_up(self, connection, grace_seconds=0):
        for id in [id for id, (owner, _) in self._replies.items() if owner is connection]:
            if self._replies.pop(id, None):
                self.post(events.Abandoned(id))
        self.post(events.ClientDisconnected(connection.token, grace_seconds))

    # The overlay

    def admit(self, broker):
        return self._brokers.setdefault(broker.node, broker) is broker

    def on_session(self, broker, inventory, reports):
        self._in_session.add(broker)
        is_root = self.instance.parent is None
        vertex = self.world.machine.vertices[broker.node] if is_root else Vertex(broker.node, NODE)
        self.post(events.NodeConnected(vertex, inventory))
        self.post(events.NodeReported(broker.node, reports))
        self.post(events.NodeSilent(broker.node, False))

    def on_silent(self, broker):
        self._in_session.discard(broker)
        self.post(events.NodeSilent(broker.node, True))

    def on_gone(self, broker, *, expected):
        if self._brokers.get(broker.node) is broker:
            del self._brokers[broker.node]
            reason = "was told to leave" if expected else "was silent"
            self.post(events.NodeGone(broker.node, reason, expected))

    # The disk

    def _read(self, read):
        if self._is_committing:
            self._reads.append(read)
        else:
            self.world.after(0, lambda: self._run_read(read))

    def _run_read(self, read):
        if self._is_committing:
            self._reads.append(read)
        elif self.is_alive:
            read(self.instance.database)

    def _flush(self, then):
        self._transactions.append(then)
        self._commit_within(0)

    def _commit_within(self, seconds):
        moment = self.world.now + max(seconds, 0.5 * bool(self.state.storage_failure))
        if self._commit_at is None or moment < self._commit_at:
            self._commit_at = moment
            self.world.at(moment, self._begin_commit)

    def _begin_commit(self):
        is_due = self._commit_at is not None and self._commit_at <= self.world.now
        if is_due and self.is_alive and not self._is_committing:
            self._commit_at, self._is_committing = None, True
            self._handle(events.CommitBegins())
            transactions, self._transactions = self._transactions, []
            self.world.soon(partial(self._write, transactions))

    def _write(self, transactions):
        """A leader may die before this, or between this and hearing of it."""
        if not self.is_alive:
            return
        database, failure = self.instance.database, None
        works = [each for each in transactions if isinstance(each, effects.Transact)]
        if self.instance.disk_is_full and (self._rows or works):
            failure = StorageError("the disk is full")
            outcomes = [failure] * len(works)
        else:
            self.world.stirred.add(self.instance)
            for rows in self._rows:
                rows.write(database)
                self.world.seen.update((self.instance.depth, event[3]) for event in rows.events)
                gone = (span.reason == "its client has gone" for span in rows.spans)
                self.world.seen["cancelled with its client"] += sum(gone)
            self._rows, outcomes = [], [_transact(database, each.work) for each in works]
        steps = [partial(self.post, events.CommitEnded(failure))]
        steps += [
            partial(self._answer, w.question, o) for w, o in zip(works, outcomes, strict=True)
        ]
        steps += [each for each in transactions if not isinstance(each, effects.Transact)]
        self.world.soon(partial(self._end_commit, steps))

    def _end_commit(self, steps):
        for step in steps:
            step()
        self._is_committing = False
        while self._reads:
            self._run_read(self._reads.pop(0))
        if self._rows:
            self._commit_within(0)
        self.world.after(0, self._begin_commit)


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except NestorError as error:
        return error


def _transact(database, work):
    database.execute("BEGIN")
    outcome = _outcome(work.run, database)
    database.execute("ROLLBACK" if isinstance(outcome, NestorError) else "COMMIT")
    return outcome
