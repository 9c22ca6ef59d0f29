"""Requests about the instance as a whole."""

from typing import Any, Literal

from nestor.broker.core.jobs.queueing import recall_standby
from nestor.broker.core.nodes import members
from nestor.broker.leader.handlers.call import Call
from nestor.scheduler_plugins.engine.dispatcher import available
from nestor.storage.epoch import PLUGIN_KINDS


async def info(call: Call) -> dict[str, Any]:
    return call.leader.lifecycle.info()


async def resources(call: Call, format: Literal["dot", "graphml"] | None = None) -> Any:
    dispatcher = call.leader.state.dispatcher
    if format is None:
        return dispatcher.usage()
    return dispatcher.graph.to_dot() if format == "dot" else dispatcher.graph.to_graphml()


async def drain(call: Call, nodes: list[str], reason: str | None = None) -> None:
    members.set_drained(call.leader.state, nodes, reason or "drained by the user")
    await call.leader.commit()


async def undrain(call: Call, nodes: list[str]) -> None:
    members.set_drained(call.leader.state, nodes, None)
    await call.leader.commit()


async def plugins(
    call: Call,
    scheduler: str | None = None,
    placement: str | None = None,
    predictor: str | None = None,
) -> dict[str, Any]:
    state = call.leader.state
    specs = (scheduler, placement, predictor)
    if chosen := {kind: spec for kind, spec in zip(PLUGIN_KINDS, specs, strict=True) if spec}:
        state.dispatcher.set_plugins(**chosen)
        state.plugin_fault = None
        recall_standby(state)
        state.changes.rows.facts["plugins"] = state.dispatcher.plugins
        state.record("plugin-set", ", ".join(f"{kind} {spec}" for kind, spec in chosen.items()))
        await call.leader.commit()
    return {"current": state.dispatcher.plugins, "available": available()}


async def stop(call: Call, by_command: bool = False) -> None:
    call.leader.lifecycle.stop("the instance was stopped", by_command=by_command)


async def command_ended(call: Call, status: int) -> None:
    call.leader.lifecycle.command_ended(status)
    await call.leader.commit()
