"""The leader's process: it assembles the parts, runs them until the instance ends, and exits."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sqlite3
import sys
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from nestor.broker.core import events
from nestor.broker.core.effects import SendOrders
from nestor.broker.leader import startup
from nestor.broker.leader.collector.collector import Collector
from nestor.broker.leader.leader import Leader
from nestor.broker.leader.parent_link import ParentLink
from nestor.broker.leader.service import Service
from nestor.broker.leader.supervisor_link import SupervisorLink
from nestor.broker.node.agent import NodeAgent
from nestor.broker.ownership import OwnerLease
from nestor.broker.processes import become_subreaper, command_lineage, kill_marked
from nestor.broker.socket_server import serve
from nestor.protocol.errors import NestorError
from nestor.protocol.leader_channel import Failed, Finished, Ready, Stop
from nestor.protocol.orders import Inventory, Report
from nestor.protocol.settings import unpack_settings
from nestor.resources.graph import Vertex
from nestor.storage import full_disk, receipts
from nestor.storage.owner import give_up
from nestor.storage.state_dir import StateDir


async def lead(listener: socket.socket) -> None:
    supervisor = await SupervisorLink.open()
    try:
        async with asyncio.TaskGroup() as tasks:
            last_word = await _run(supervisor, listener, tasks)
    except* (NestorError, OSError) as errors:
        error = errors.exceptions[0]
        last_word = Failed(str(error), lacks_room := full_disk.is_cause_of(error))
        if not (lacks_room or isinstance(error, NestorError)):
            raise
    if supervisor.is_alive:
        supervisor.tell(last_word)
    else:
        import shutil  # slow to import, and clearing up is normally left to the supervisor

        begin = supervisor.begin
        settings = unpack_settings(begin.settings)
        kill_marked(command_lineage(settings.generation))
        shutil.rmtree(Path(begin.socket_path).parent, ignore_errors=True)
        give_up(StateDir(settings.state_dir), begin.owner_number)


async def _run(
    supervisor: SupervisorLink, listener: socket.socket, tasks: asyncio.TaskGroup
) -> Finished | Failed:
    begin = supervisor.begin
    settings = unpack_settings(begin.settings)
    lease = OwnerLease(settings, begin.owner_number)
    lease.renew()
    parent = await ParentLink.open(settings) if settings.parent_job is not None else None
    core, setup, plan, database = startup.start(settings, begin, parent)
    leader = Leader(core, settings, plan.node, plan.clock_offset, database, lease, tasks)
    service, collector = Service(leader), Collector(leader, setup.epoch.appended)

    def on_reports(vertex: Vertex, reports: list[Report]) -> None:
        if reports and type(inventory := reports[0]) is Inventory:
            leader.post(events.NodeConnected(startup.usable_part(vertex, setup, plan), inventory))
            reports = reports[1:]
        leader.post(events.NodeReported(vertex.name, reports))

    runtime_dir, prefix = Path(begin.socket_path).parent, f"{setup.epoch.number}-0"
    report = partial(on_reports, setup.own_node)
    node = NodeAgent(plan.node, settings, runtime_dir, begin.socket_path, prefix, report)
    await node.start()
    hub = None
    if plan.listen:
        from nestor.broker.leader.hub import Hub  # a lone node does without ZeroMQ

        hub = Hub(leader, service, setup.epoch.number, plan.expected, on_reports)
        leader.spawn(hub.run())

    def send_orders(effect: SendOrders) -> None:
        if effect.node == plan.node:
            node.obey(effect.orders)
        elif hub:
            hub.send(effect.node, effect.orders)

    def on_ready(ready: Ready) -> None:
        supervisor.tell(ready)
        leader.opened.set()
        gc.freeze()

    last_word: asyncio.Future[Finished | Failed] = asyncio.Future()
    leader.carry_out(SendOrders, send_orders)
    leader.carry_out(Ready, on_ready)
    leader.carry_out(Finished, last_word.set_result)
    leader.carry_out(Failed, last_word.set_result)
    supervisor.serve(leader)
    if parent:
        parent.serve(leader)
    node.renew(lease.until, leader.clock_offset)
    report(node.inventory())
    tasks.create_task(node.run())
    for duty in (leader.journal.run(), collector.run(), _keep_lease(leader, node, lease)):
        leader.spawn(duty)
    stop = Stop("the instance got SIGTERM", by_signal=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, leader.post, stop)
    server = await serve(listener, service.handle, service.disconnect)
    try:
        await last_word
    finally:
        await service.close()
        server.close()
        await node.close()
        if hub:
            await hub.close()
        leader.cancel_spawned()
    with contextlib.suppress(sqlite3.Error, OSError):  # the log is as good as the database
        leader.journal.close()
    return last_word.result()


async def _keep_lease(leader: Leader, node: NodeAgent, lease: OwnerLease) -> None:
    tidied_at = leader.now()
    while True:
        await asyncio.sleep(leader.settings.heartbeat_seconds)
        lease.renew()
        node.renew(lease.until, leader.clock_offset)
        if leader.now() - tidied_at > receipts.KEEP_SECONDS:
            tidied_at = leader.now()
            with contextlib.suppress(NestorError):
                await leader.journal.write(partial(receipts.expire, now=tidied_at), lambda _: None)


def _die(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An error in a callback may have lost an event, so the next leader must take over."""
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
