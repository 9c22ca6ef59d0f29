"""Requests about the instance as a whole."""

from typing import Literal

from nestor.broker.core.jobs import control, standby
from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.requests.context import Context, at_once, in_steps
from nestor.protocol import operations
from nestor.protocol.leader_channel import Stopping
from nestor.protocol.replies import Info, Plugins, Usage
from nestor.scheduler_plugins.engine.dispatcher import available
from nestor.storage.epoch import PLUGIN_KINDS


def info(context: Context) -> Info:
    return context.instance.info()


def clock(context: Context) -> float:
    return context.state.now


def resources(context: Context, *, format: Literal["dot", "graphml"] | None = None) -> Usage | str:
    dispatcher = context.state.dispatcher
    if format is None:
        return dispatcher.usage()
    return dispatcher.graph.to_dot() if format == "dot" else dispatcher.graph.to_graphml()


def drain(context: Context, *, nodes: list[str], reason: str | None = None) -> Steps[None]:
    context.instance.nodes.set_drained(nodes, reason or "drained by the user")
    yield from waits.commit(context.state)


def undrain(context: Context, *, nodes: list[str]) -> Steps[None]:
    context.instance.nodes.set_drained(nodes, None)
    yield from waits.commit(context.state)


def plugins(
    context: Context,
    *,
    scheduler: str | None = None,
    placement: str | None = None,
    predictor: str | None = None,
) -> Steps[Plugins]:
    state, specs = context.state, (scheduler, placement, predictor)
    if chosen := {kind: spec for kind, spec in zip(PLUGIN_KINDS, specs, strict=True) if spec}:
        state.dispatcher.set_plugins(**chosen)
        state.plugin_fault = None
        standby.take_back(state)
        state.changes.rows.facts["plugins"] = state.dispatcher.plugins
        state.record("plugin-set", ", ".join(f"{kind} {spec}" for kind, spec in chosen.items()))
        yield from waits.commit(state)
    return {"current": state.dispatcher.plugins, "available": available()}


def stop(context: Context, *, by_command: bool = False) -> None:
    if by_command and not context.state.is_stopping:
        context.instance.was_stopped_by_command = True
        context.instance.on_command_ended(0)
    reason = "the instance was stopped"
    context.state.effects.append(Stopping(reason))
    control.stop(context.state, reason)


def command_ended(context: Context, *, status: int) -> Steps[None]:
    context.instance.on_command_ended(status)
    yield from waits.commit(context.state)


SERVED = [
    at_once(operations.info, info),
    at_once(operations.clock, clock),
    at_once(operations.resources, resources),
    in_steps(operations.drain, drain),
    in_steps(operations.undrain, undrain),
    in_steps(operations.plugins, plugins),
    at_once(operations.stop, stop),
    in_steps(operations.command_ended, command_ended),
]
