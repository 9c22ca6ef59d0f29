"""The broker of every node but the leader's: it runs what it is told, and serves local clients.

Started as `python -m nestor.broker.follower SETTINGS NODE`. It decides nothing, and imports little,
because there is one on each node for each level of the job tree.
"""

import asyncio
import contextlib
import math
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvloop

from nestor.broker.follower.local_clients import LocalClients
from nestor.broker.node.agent import NodeAgent
from nestor.broker.overlay.discovery import LeaderFinder, pauses, settings_of_step
from nestor.broker.overlay.interfaces import LOOPBACK, choose_address
from nestor.broker.overlay.keys import read_keys
from nestor.broker.overlay.packets import Kind, Packet
from nestor.broker.overlay.uplink import OWN_CLIENT, Uplink
from nestor.broker.processes import become_subreaper
from nestor.broker.socket_server import serve
from nestor.kvs.relay.relay import StoreRelay
from nestor.protocol.errors import NestorError, RefusedError, StoppedError
from nestor.protocol.orders import ORDERS, REPORTS, Launch, Order, Report, Returned
from nestor.protocol.settings import Settings, unpack_settings
from nestor.protocol.wire import VERSION
from nestor.resources.discovery import discover_node
from nestor.storage.state_dir import StateDir, make_runtime_dir, parse_uri

LEAVING_SECONDS = 1.5  # how long a broker that is leaving looks for a leader to tell


class Follower:
    def __init__(self, settings: Settings, name: str, runtime_dir: Path) -> None:
        self._settings = settings
        self._vertex = discover_node(name, cores=settings.cores)
        if settings.joins and not settings.cores:  # the leader knows only its own allocation
            from nestor.broker.follower.join import limit_to_share

            self._vertex = limit_to_share(self._vertex)
        self._active_at = time.monotonic()
        self._wall_offset = time.time() - time.monotonic()  # read once, as the wall clock may jump
        self._token = os.urandom(6).hex()
        self._socket_path = str(runtime_dir / "socket")
        self._node = NodeAgent(
            name,
            settings,
            runtime_dir,
            self._socket_path,
            self._token,
            self._report,
            owns_runtime_dir=True,
        )
        self._clients = LocalClients()
        self._store = StoreRelay(self._clients.on_request, self._clients.on_close)
        self._finder = LeaderFinder(settings)
        self._uplink: Uplink | None = None
        self._wake = asyncio.Event()
        self._pauses = pauses()
        self._leaving = self._dismissed = self._said_name_is_taken = False
        self._has_lost_contact = False
        self._leave_by = math.inf
        self._failure: BaseException | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._fail)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, self._leave)
        for number in (signal.SIGUSR1, signal.SIGUSR2):  # the leader passes these on to the tasks
            loop.add_signal_handler(number, lambda: None)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._socket_path)
        server = await serve(listener, self._store.on_request, self._store.on_close)
        with contextlib.closing(server), contextlib.suppress(StoppedError):
            if address := await self._await_leader():
                await self._follow(address)
        if self._failure:
            raise self._failure

    async def _await_leader(self) -> str | None:
        while not (address := self._finder.address()) and not self._leaving:
            await self._sleep(next(self._pauses))
        return address

    async def _follow(self, leader_address: str) -> None:
        settings = self._settings
        host = leader_address.removeprefix("tcp://").partition(":")[0]
        if host != LOOPBACK:
            host = choose_address(settings.interface, [host])
        keys = read_keys(StateDir(settings.state_dir))
        self._uplink = uplink = Uplink(settings, keys, host, self._vertex, self._token, self)
        with contextlib.closing(uplink):
            await self._node.start()
            node = asyncio.create_task(self._node.run())
            node.add_done_callback(lambda _: self._dismiss())
            try:
                await self._keep_session(uplink)
            finally:
                await self._node.close()
                await node

    async def _keep_session(self, uplink: Uplink) -> None:
        while not self._dismissed:
            if self._has_stayed_enough():
                self._leave()
            if uplink.in_session:
                uplink.beat()
                await self._sleep(self._settings.heartbeat_seconds / 4)
            elif time.monotonic() > self._leave_by:
                return
            else:
                if address := self._find_leader():
                    uplink.seek(address)
                await self._sleep(next(self._pauses))

    def _has_stayed_enough(self) -> bool:
        leave_at, idle_seconds = self._settings.leave_at, self._settings.idle_seconds
        idle = idle_seconds is not None and time.monotonic() - self._active_at > idle_seconds
        is_late = leave_at is not None and time.monotonic() + self._wall_offset > leave_at
        return (idle and not self._node.busy) or is_late

    def _find_leader(self) -> str | None:
        try:
            return self._finder.address()
        except StoppedError:
            if self._leaving and self._node.busy:
                return None  # the tasks still have their grace
            raise

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()
        self._wake.clear()

    def on_lease(self, until: float, clock_offset: float) -> None:
        self._node.renew(until, clock_offset)

    def on_session_begun(self) -> None:
        assert self._uplink
        if self._has_lost_contact:
            self._node.log.note("contact-regained", "with the leader")
        if self._leaving:
            self._uplink.send(Kind.LEAVING)
        self._report(self._node.inventory())
        self._clients.begin_session(self._uplink)
        self._store.begin_session(self._uplink.ask)

    def on_session_ended(self) -> None:
        self._has_lost_contact = True
        if not self._dismissed:
            self._node.log.note("contact-lost", "with the leader")
        self._clients.end_session()
        self._store.end_session()
        self._finder.note_sign_of_life()  # it was not asked for as long as the session lasted
        self._pauses = pauses()
        self._wake.set()

    def on_ask(self, answer: Callable[[bytes], None], payload: bytes) -> None:
        self._store.on_ask(answer, payload)

    def on_packet(self, packet: Packet) -> None:
        self._store.hear_of(packet.store_version)
        match packet.kind:
            case Kind.ORDERS:
                self._obey(ORDERS.unpack(packet.body))
            case Kind.ANSWER:
                self._store.on_answer(packet.body)
            case Kind.REPLY if packet.body[0] == OWN_CLIENT:
                self._store.on_answer(packet.body[1])
            case Kind.REPLY:
                self._clients.on_reply(*packet.body)
            case Kind.DISMISS:
                self._dismiss()
            case Kind.WRONG_VERSION:
                self._failure = RefusedError(
                    f"this broker speaks protocol {VERSION} and the instance {packet.body}; "
                    "use the Nestor that started it"
                )
                self._dismiss()
            case Kind.NAME_TAKEN if not self._said_name_is_taken:
                self._said_name_is_taken = True
                _say(self._vertex.name, "the node has a broker already; waiting for that to leave")

    def _obey(self, orders: list[Order]) -> None:
        if self._leaving:
            self._report([Returned(order.attempt) for order in orders if type(order) is Launch])
            orders = [order for order in orders if type(order) is not Launch]
        self._node.obey(orders)

    def _report(self, reports: list[Report]) -> None:
        self._active_at = time.monotonic()
        if self._uplink and reports:
            self._uplink.send(Kind.REPORTS, REPORTS.pack(reports))
        if self._leaving and not self._node.busy:
            self._leave_by = min(self._leave_by, time.monotonic() + LEAVING_SECONDS)
            if self._uplink:
                self._uplink.send(Kind.LEFT)

    def _leave(self) -> None:
        if not self._leaving:
            self._leaving = True
            if self._uplink:
                self._uplink.send(Kind.LEAVING)
            self._node.interrupt()
            self._report([])
            self._wake.set()

    def _dismiss(self) -> None:
        self._dismissed = True
        self._wake.set()

    def _fail(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """An error in a callback leaves the session in doubt, so it ends the broker."""
        self._failure = self._failure or context.get("exception")
        self._dismiss()


def follow(settings: Settings, name: str) -> int:
    """Serve as the broker of the node `name` until dismissed; returns an exit status."""
    # Slurm's name for a node need not be its hostname.
    name = name or os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    become_subreaper()
    try:
        with contextlib.ExitStack() as cleanup:
            runtime_dir = make_runtime_dir(_parents_socket(settings))
            cleanup.callback(shutil.rmtree, runtime_dir, ignore_errors=True)
            uvloop.run(Follower(settings, name, runtime_dir).run())
    except (NestorError, OSError) as error:
        _say(name, str(error))
        return 2
    return 0


def _parents_socket(settings: Settings) -> str | None:
    """A child's follower may be killed along with its launcher, and then cannot clear up."""
    return None if settings.parent_job is None else parse_uri(os.environ["NESTOR_URI"])[1]


def follow_step(settings: Settings, name: str) -> int:
    """Serve as a follower of whichever instance rank 0 of this step starts."""
    return follow(settings_of_step(settings), name)


def _say(node: str, message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"nestor: {node}: {message}", file=sys.stderr)


def main() -> int:
    return follow(unpack_settings(bytes.fromhex(sys.argv[1])), sys.argv[2])
