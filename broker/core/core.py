"""The one way into the core: an event and the time go in, and effects come out.

The leader gives it each event as it comes, and a `Turn` once those at hand are in. The scheduler
runs only in a turn, and orders leave only at its end, so a burst of events costs one of each.
"""

from functools import partial
from typing import Any, assert_never

from nestor.broker.core import events
from nestor.broker.core.effects import CommitWithin, Effect, Reply, SendOrders, WakeAt
from nestor.broker.core.instance.finishing import finish
from nestor.broker.core.instance.instance import Instance, Setup
from nestor.broker.core.instance.opening import Opening
from nestor.broker.core.jobs import commits, control, ending, signals
from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Procedure, Steps
from nestor.broker.core.nodes import sessions
from nestor.broker.core.requests.context import Context
from nestor.broker.core.requests.table import serve
from nestor.broker.core.view import LiveView
from nestor.protocol.errors import NestorError
from nestor.protocol.leader_channel import CommandEnded, Failed, PassSignal, Stop
from nestor.protocol.orders import ReadOutput

# While work flows, results gather this long for one commit. No core waits for it.
COMMIT_SECONDS = 0.1
FAN_OUT_COMMIT_SECONDS = 1.0  # in a child of a fan-out, whose results count once they are reported


class RequestFailedError(Exception):
    """A bug has shown itself while this request was being served."""

    def __init__(self, id: int) -> None:
        self.id = id


class Core:
    """After any exception from `handle` the core cannot be trusted, and its leader must end."""

    def __init__(self, setup: Setup, now: float) -> None:
        self._instance = Instance(setup, now)
        self._state = self._instance.state
        self._opening = Opening(self._instance)
        self._view = LiveView(self._instance)
        self._requests: dict[int, Procedure] = {}  # that have yet to get their reply
        self._state.procedures.start(self._live())

    def handle(self, event: events.Event, now: float) -> list[Effect]:
        state = self._state
        state.now = now
        self._apply(event)
        effects, state.effects = state.effects, []
        return effects

    def view(self, now: float) -> LiveView:
        self._state.now = now
        return self._view

    def validate(self) -> None:
        """Raise AssertionError if an invariant is broken. It is slow, and meant for tests."""
        from nestor.broker.core.validate import validate

        validate(self._instance)

    def _apply(self, event: events.Event) -> None:
        state, instance = self._state, self._instance
        match event:
            case events.Turn():
                self._turn()
            case (
                events.NodeReported()
                | events.NodeConnected()
                | events.NodeSilent()
                | events.NodeGone()
            ):
                self._on_node_event(event)
            case events.CommitBegins():
                commits.begin(state)
            case events.CommitEnded(failure):
                commits.on_ended(state, failure)
            case events.Requested(id, request, envelope):
                self._begin_request(id, serve(Context(state, instance, envelope), request))
            case events.Answered(question, body, error):
                state.procedures.wake(question, body, error)
            case events.OutputWanted(id):
                self._begin_request(id, self._read_output(event))
            case events.Abandoned(id):
                if procedure := self._requests.get(id):
                    state.procedures.abandon(procedure)
            case events.ClientConnected(client):
                instance.client_jobs.on_connected(client)
            case events.ClientDisconnected(client, grace_seconds):
                instance.client_jobs.on_disconnected(client, grace_seconds)
            case events.FilesWritten(attempt, failure):
                ending.on_files_written(state, state.attempts[attempt], failure)
            case events.FilesAppended(positions):
                state.changes.rows.facts["appended"] = positions
                state.changes.is_urgent = True
            case CommandEnded(status):
                instance.on_command_ended(status)
            case Stop(reason, by_signal):
                control.stop(state, reason, by_signal=by_signal)
            case PassSignal(number):
                for each in state.attempts.values():
                    signals.signal(state, each, number)
            case _:
                assert_never(event)

    def _on_node_event(self, event: events.NodeEvent) -> None:
        state, nodes = self._state, self._instance.nodes
        if not state.is_open:
            self._opening.hold(event)
            return
        match event:
            case events.NodeReported(node, reports):
                sessions.on_reports(state, nodes, node, reports)
            case events.NodeConnected(vertex, inventory):
                nodes.arrive(vertex)
                sessions.on_connected(state, nodes, vertex.name, inventory)
            case events.NodeSilent(node, is_silent):
                nodes.set_silent(node, is_silent)
            case events.NodeGone(node, reason, expected):
                sessions.on_gone(state, nodes, node, reason, expected=expected)

    def _turn(self) -> None:
        state, procedures = self._state, self._state.procedures
        state.timers.run(state.now)
        procedures.have_run = False
        if state.is_open:
            self._instance.advance()
        procedures.check_conditions()
        state.effects += [SendOrders(*each) for each in state.orders.items() if each[1]]
        state.orders.clear()
        if state.changes:
            seconds = FAN_OUT_COMMIT_SECONDS if state.settings.is_worker else COMMIT_SECONDS
            state.effects.append(CommitWithin(0 if state.changes.is_urgent else seconds))
        if (moment := self._next_turn()) is not None:
            state.effects.append(WakeAt(moment))

    def _next_turn(self) -> float | None:
        state = self._state
        if state.procedures.have_run:
            return state.now
        for_timer = state.timers.next_moment
        for_scheduler = state.dispatcher.wake_at if state.may_start_jobs else None
        if for_timer is None or for_scheduler is None:
            return for_scheduler if for_timer is None else for_timer
        return min(for_timer, for_scheduler)

    def _live(self) -> Steps[None]:
        try:
            yield from self._opening.run()
        except NestorError as error:
            self._state.effects.append(Failed(str(error), lacks_room=False))
            return
        finished = yield from finish(self._instance)
        self._state.effects.append(finished)

    def _begin_request(self, id: int, steps: Steps[Any]) -> None:
        procedure = self._state.procedures.start(self._reply_to(id, steps))
        if procedure.wait:
            self._requests[id] = procedure

    def _reply_to(self, id: int, steps: Steps[Any]) -> Steps[None]:
        try:
            reply = Reply(id, (yield from steps), None)
        except NestorError as error:
            reply = Reply(id, None, error)
        except Exception as error:
            raise RequestFailedError(id) from error
        finally:
            procedure = self._requests.pop(id, None)
        if not (procedure and procedure.is_abandoned):
            self._state.effects.append(reply)

    def _read_output(self, wanted: events.OutputWanted) -> Steps[Any]:
        node = self._state.nodes.get(wanted.node)
        if node is None or node.is_silent:
            return None
        order = partial(ReadOutput, cursors=wanted.cursors, last_bytes=wanted.last_bytes)
        return (yield from waits.ask_node(self._state, wanted.node, order))
