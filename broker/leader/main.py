"""The leader's process: it assembles the parts, runs them until the instance ends, and exits."""

import asyncio
import contextlib
import gc
import os
import shutil
import signal
import socket
import sqlite3
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from nestor.broker.core.child import own_grant
from nestor.broker.core.fan_out import borrower
from nestor.broker.core.instance.finishing import Lifecycle
from nestor.broker.core.instance.opening import RollCall
from nestor.broker.core.model.state import Blueprint, State
from nestor.broker.leader.collector.collector import Collector
from nestor.broker.leader.loop import Leader
from nestor.broker.leader.parent_link import ParentLink
from nestor.broker.leader.service import Service
from nestor.broker.leader.supervisor_link import SupervisorLink
from nestor.broker.node.agent import Node
from nestor.broker.ownership import OwnerLease
from nestor.broker.processes import become_subreaper, command_lineage, kill_marked
from nestor.broker.sites import bootstrap
from nestor.broker.socket_server import serve
from nestor.protocol import leader_channel
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.leader_channel import Message
from nestor.protocol.settings import Settings, unpack_settings
from nestor.resources.assembly import assemble
from nestor.resources.graph import NODE, ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher, absolute_spec
from nestor.storage import full_disk, receipts
from nestor.storage.database import open_for_writing, storage_error
from nestor.storage.epoch import PLUGIN_KINDS, Inheritance, begin_epoch
from nestor.storage.owner import give_up
from nestor.storage.state_dir import StateDir


async def lead(listener: socket.socket) -> None:
    supervisor = await SupervisorLink.open()
    try:
        async with asyncio.TaskGroup() as tasks:
            last_word: Message = await _run(supervisor, listener, tasks)
    except* (NestorError, OSError) as errors:
        error = errors.exceptions[0]
        last_word = leader_channel.Failed(str(error), lacks_room := full_disk.is_cause_of(error))
        if not (lacks_room or isinstance(error, NestorError)):
            raise
    if supervisor.is_alive:
        supervisor.tell(last_word)
    else:
        begin = supervisor.begin
        settings = unpack_settings(begin.settings)
        kill_marked(command_lineage(settings.generation))
        shutil.rmtree(Path(begin.socket_path).parent, ignore_errors=True)
        give_up(StateDir(settings.state_dir), begin.owner_number)


async def _run(
    supervisor: SupervisorLink, listener: socket.socket, tasks: asyncio.TaskGroup
) -> leader_channel.Finished:
    begin = supervisor.begin
    settings, plan = unpack_settings(begin.settings), bootstrap.Plan._make(begin.plan)
    tenure = OwnerLease(settings, begin.owner_number)
    tenure.renew()
    parent = await ParentLink.open(settings, plan.node) if settings.parent_job is not None else None
    if parent:
        others = tuple(node.name for node in parent.tenant.grant.nodes if node.name != plan.node)
        plan = plan._replace(expected=others, listen=plan.listen or bool(others))
        plan = plan._replace(clock_offset=await parent.read_clock_offset())
    own, admit_node, blueprint = _resources(settings, plan, parent)
    graph, now = blueprint([own] if own.cores else []), time.monotonic() + plan.clock_offset
    results = await parent.call("count_results") if parent else 0
    database, inheritance, dispatcher = _open_state(settings, graph, now, results)
    state = State(
        settings,
        dispatcher,
        blueprint,
        epoch=inheritance.epoch,
        now=now,
        python=os.fsencode(sys.executable),
    )
    state.drained, state.children_listen = inheritance.drained, plan.listen
    state.tenant = parent.tenant if parent else None
    leader = Leader(state, plan, database, tenure, tasks, admit_node)
    leader.lifecycle = lifecycle = Lifecycle(leader, inheritance, parent)
    leader.service = Service(leader)
    leader.collector = Collector(leader, inheritance.appended)
    earlier = () if begin.waited_out_lease else inheritance.brokers
    leader.roll_call = RollCall(plan.expected, earlier)
    leader.node = node = Node(
        plan.node,
        settings,
        Path(begin.socket_path).parent,
        begin.socket_path,
        f"{state.epoch}-0",
        partial(leader.on_node_reports, own),
    )
    await node.start()
    node.renew(tenure.until, leader.clock_offset)
    leader.on_node_reports(own, node.census())
    tasks.create_task(node.run())
    leader.spawn(leader.journal.run())
    leader.spawn(leader.collector.run())
    leader.spawn(_keep_lease(leader, tenure))
    supervisor.serve(leader)
    if parent:
        parent.serve(leader)
        if settings.is_worker:
            leader.spawn(borrower.Borrower(leader, parent.call).run())
    leader.spawn(borrower.hire_workers(leader))
    on_sigterm = partial(lifecycle.stop, "the instance got SIGTERM", by_signal=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_sigterm)
    hub = None
    if plan.listen:
        from nestor.broker.overlay.hub import Hub  # a lone node does without ZeroMQ

        hub = Hub(leader)
        leader.spawn(hub.run())
    server = await serve(listener, leader.service.handle, leader.service.disconnect)
    try:
        await lifecycle.open(inheritance, is_restart=begin.is_restart)
        must_run = lifecycle.command.status is None and not state.stopping
        argv = lifecycle.command.argv if must_run else ()
        supervisor.tell(leader_channel.Ready(argv, lifecycle.command.cwd))
        gc.freeze()
        finished = await lifecycle.work()
    finally:
        await leader.service.close()
        server.close()
        await node.close()
        if hub:
            await hub.close()
        leader.cancel_spawned()
    with contextlib.suppress(sqlite3.Error, OSError):  # the log is as good as the database
        leader.journal.close()
    return finished


def _resources(
    settings: Settings, plan: bootstrap.Plan, parent: ParentLink | None
) -> tuple[Vertex, Callable[[Vertex], Vertex], Blueprint]:
    """This node, what counts of any other, and how nodes make up the instance's graph."""
    if parent:
        return (
            Vertex(plan.node, NODE),
            lambda vertex: vertex,
            partial(own_grant.blueprint, parent.tenant),
        )
    machine = None
    if settings.machine:
        from nestor.resources.machine import read_machine

        machine = read_machine(settings.machine)
    return (
        bootstrap.own_node(settings, plan, machine),
        partial(bootstrap.admit_node, settings, plan, machine),
        lambda nodes: assemble(
            [node for node in nodes if node.cores], machine, dict(settings.resources), settings.io
        ),
    )


def _open_state(
    settings: Settings, graph: ResourceGraph, now: float, results: int
) -> tuple[sqlite3.Connection, Inheritance, Dispatcher]:
    chosen: dict[str, Any] = {
        kind: absolute_spec(spec, Path.cwd())
        for kind in PLUGIN_KINDS
        if (spec := getattr(settings, kind))
    }
    settings = settings._replace(**chosen)
    path = StateDir(settings.state_dir).database
    database = open_for_writing(path)
    dispatcher = Dispatcher(graph)
    try:
        database.execute("BEGIN")
        inheritance = begin_epoch(database, settings, now, results)
        for kind, spec in inheritance.plugins.items():
            try:
                dispatcher.set_plugins(**{kind: spec})
            except RefusedError as error:
                if getattr(settings, kind):
                    raise
                dispatcher.faults.append(f"{error}; using the default {kind}")
        database.execute("COMMIT")
    except sqlite3.Error as error:
        raise storage_error(path, error) from error
    return database, inheritance, dispatcher


async def _keep_lease(leader: Leader, tenure: OwnerLease) -> None:
    tidied_at = leader.now()
    while True:
        await asyncio.sleep(leader.settings.heartbeat_seconds)
        tenure.renew()
        leader.node.renew(tenure.until, leader.clock_offset)
        if leader.now() - tidied_at > receipts.KEEP_SECONDS:
            tidied_at = leader.now()
            with contextlib.suppress(NestorError):
                await leader.journal.write(partial(receipts.expire, now=tidied_at), lambda _: None)


def _die(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After a bug the core cannot be trusted, but the database can: let the next leader read it."""
    loop.default_exception_handler(context)
    if "transport" not in context or not isinstance(context.get("exception"), OSError):
        os._exit(1)


def main() -> None:
    become_subreaper()
    # A site may send these to every process of an allocation; the supervisor passes them on.
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    # The core makes few cycles, and a collection visits every waiting job.
    gc.set_threshold(20_000, 20, 100)
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_die)
    loop.run_until_complete(lead(listener))
    os._exit(0)  # tearing down the interpreter would only make the user wait
