"""`nestor join`: brokers for a running root, on the nodes of another allocation.

Each broker leaves by itself when its time is up, as no launcher passes every signal on.
"""

import json
import os
import signal
import socket
import sys
import time
from collections import defaultdict

from nestor.api._transport.dialing import has_ended
from nestor.broker.sites import Host, Site, detect, limit_node, ssh_site
from nestor.broker.sites.site_launchers import SiteLaunchers
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.formats.hostlist import compress, expand
from nestor.protocol.settings import Settings, pack_settings, unpack_settings
from nestor.resources.graph import Vertex
from nestor.storage.state_dir import StateDir

_SHARE = "NESTOR_JOINED_SHARE"  # most systems describe an allocation only on its first host


def join_instance(own: Settings, name: str | None, idle_seconds: float | None) -> None:
    """Lend nodes to the root in `own.state_dir`, and return once they have all left."""
    allocation = detect()
    site = ssh_site(list(own.hosts), tethered=True) if own.hosts else allocation
    if name is not None and (site or expand(name) != [name]):
        raise RefusedError("--name is one plain name, for a machine outside any allocation")
    if site and site.step_id is not None:
        raise RefusedError("join starts its own brokers; run it once, without srun")
    names = [host.name for host in site.hosts] if site else [name or socket.gethostname()]
    root, taken = _find_root(StateDir(own.state_dir))
    if not (new := [node for node in names if node not in taken]):
        raise RefusedError(f"the instance already has {compress(names)}; join from other nodes")
    settings = root._replace(
        state_dir=own.state_dir,
        hosts=(),
        cores=own.cores,
        interface=own.interface or root.interface,
        joins=True,
        leave_at=_leave_at(own, allocation),
        idle_seconds=idle_seconds,
    )
    argv = [sys.executable, "-P", "-m", "nestor.broker.follower", pack_settings(settings).hex()]
    _run(*_commands(site, new, argv))


def limit_to_share(vertex: Vertex) -> Vertex:
    """A joining broker's node, cut down to what its own allocation has of it."""
    return limit_node(vertex, Host(vertex.name, *json.loads(os.environ.get(_SHARE, "[]"))))


def _find_root(state_dir: StateDir) -> tuple[Settings, list[str]]:
    """Its settings, and the names that it uses."""
    from nestor.api import connect  # which the brokers do without

    with connect(state_dir.path) as client:
        if not client.live:
            raise has_ended(state_dir)
        nodes: list[str] = client.info()["nodes"]
    settings, endpoint = unpack_settings(state_dir.settings.read_bytes()), state_dir.read_endpoint()
    if settings.parent_job is not None:
        raise RefusedError("a child gets nodes only from its parent; join the root, then `grow`")
    if endpoint is None or endpoint.generation != settings.generation:
        raise RefusedError("the instance accepts no nodes; start or resume it with --listen")
    return settings, nodes


def _leave_at(own: Settings, allocation: Site | None) -> float | None:
    now = time.time()
    end = allocation.end_time() if allocation else None
    ends = (end and own.stop_time(now, end), own.time_limit and now + own.time_limit)
    return min(filter(None, ends), default=None)


def _commands(
    site: Site | None, nodes: list[str], argv: list[str]
) -> tuple[list[list[str]], dict[str, str]]:
    if site is None:
        return [[*argv, *nodes]], dict(os.environ)
    own = site.own_host(socket.gethostname())
    hosts_by_share = defaultdict(list)
    for host in site.hosts:
        if host.name in nodes:
            hosts_by_share[json.dumps(host[1:], separators=(",", ":"))].append(host)
    commands = []
    for share, hosts in hosts_by_share.items():
        broker = ["/usr/bin/env", f"{_SHARE}={share}", *argv]
        if own and own in hosts:
            hosts.remove(own)
            commands.append([*broker, own.name])
        commands += site.launch_commands(hosts, [*broker, "{host}"])
    # With this, srun hands a single SIGINT to the brokers. SIGTERM would make it kill them.
    environment = site.launch_environment(os.environ) | {"SLURM_DISABLE_STATUS": "1"}
    return commands, environment


def _run(commands: list[list[str]], environment: dict[str, str]) -> None:
    launchers = SiteLaunchers()
    signals: list[int] = []

    def leave(number: int, _: object) -> None:
        signals.append(number)
        launchers.send_signal(signal.SIGINT)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, leave)
    for command in commands:
        if not signals:
            launchers.start(command, environment, tethered=True)
    launchers.wait()
    if launchers.reap() and not signals:
        raise NestorError("not every broker ran to its end; their messages are above")
