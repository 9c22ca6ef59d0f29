"""Which nodes an instance spans, what each of them offers, and how their brokers are started."""

import os
import socket
import sys
import time
from dataclasses import replace
from typing import NamedTuple

from nestor.broker.sites import Host, Site, detect, limit_node, ssh_site
from nestor.protocol.errors import RefusedError
from nestor.protocol.settings import Settings, pack_settings
from nestor.resources.assembly import machine_nodes
from nestor.resources.discovery import discover_node, unbound_cores
from nestor.resources.graph import NODE, ResourceGraph, Vertex

EMULATED_NODES = 1024  # each is two processes on this host


class Plan(NamedTuple):
    node: str  # the leader's
    expected: tuple[str, ...] = ()  # the other nodes
    listen: bool = False
    end_time: float | None = None  # Unix seconds
    hosts: tuple[Host, ...] = ()  # the site's share of each node
    clock_offset: float = 0.0  # of the instance's time from this host's monotonic clock


def plan_instance(settings: Settings) -> Plan:
    """The wall clock is read once for all leaders, so that it can jump and disturb none of them."""
    return _plan_nodes(settings)._replace(clock_offset=time.time() - time.monotonic())


def _plan_nodes(settings: Settings) -> Plan:
    if settings.parent_job is not None:
        return Plan(os.environ["NESTOR_NODE"], listen=settings.listen)
    if settings.nodes is not None and not settings.emulate:
        raise RefusedError("--nodes counts emulated nodes; add --emulate, or leave it out")
    if settings.emulate and settings.hosts:
        raise RefusedError("--emulate stays on this host; leave out either it or --hosts")
    allocation = detect()
    end_time = _end_time(settings, allocation)
    if settings.emulate:
        own, *others = _emulated_names(settings)
        return Plan(own, tuple(others), settings.listen or bool(others), end_time)
    hostname = socket.gethostname()
    site = ssh_site(list(settings.hosts)) if settings.hosts else allocation
    if site is None:
        return Plan(hostname, (), settings.listen, end_time)
    hosts = step.hosts if (step := site.step()) else site.hosts
    own_host = site.own_host(hostname)
    own = own_host.name if own_host else hostname
    others = [host.name for host in hosts if host.name != own]
    return Plan(own, tuple(others), True, end_time, tuple(hosts))


def _end_time(settings: Settings, allocation: Site | None) -> float | None:
    ends = [
        allocation.end_time() if allocation else None,
        time.time() + settings.time_limit if settings.time_limit else None,
    ]
    return min((end for end in ends if end is not None), default=None)


def _emulated_names(settings: Settings) -> list[str]:
    names: list[str] = []
    if settings.machine:
        from nestor.resources.machine import read_machine  # pydantic is slow to import

        names = [node.name for node in read_machine(settings.machine).nodes]
    count = len(names) if settings.nodes is None else settings.nodes
    if not 1 <= count <= EMULATED_NODES:
        raise RefusedError(
            f"cannot emulate {count} nodes; give --nodes from 1 to {EMULATED_NODES}, "
            "or a --machine that has so many"
        )
    if count <= len(names):
        return names[:count]
    if len(names) > 1:
        raise RefusedError(f"the machine has only {len(names)} nodes; lower --nodes")
    return [f"node{number}" for number in range(count)]


def own_node(settings: Settings, plan: Plan, machine: ResourceGraph | None) -> Vertex:
    """The leader's node, which has no cores if it is a login or launch node."""
    if plan.hosts and _host(plan, plan.node) is None:
        return Vertex(plan.node, NODE)
    return admit_node(settings, plan, machine, discover_node(plan.node, cores=settings.cores))


def admit_node(
    settings: Settings, plan: Plan, machine: ResourceGraph | None, vertex: Vertex
) -> Vertex:
    """What the instance may use of a node that a broker has discovered."""
    if settings.emulate:
        return _emulate(vertex, machine)
    host = _host(plan, vertex.name)
    return vertex if host is None or settings.cores else limit_node(vertex, host)


def _host(plan: Plan, name: str) -> Host | None:
    return next((Host._make(host) for host in plan.hosts if host[0] == name), None)


def _emulate(found: Vertex, machine: ResourceGraph | None) -> Vertex:
    """Emulated nodes share this host, so none of them is given its real CPUs or GPUs."""
    if machine is not None:
        nodes = machine_nodes(machine, default_cores=len(found.cores))
        described = next((node for node in nodes if node.name == found.name), nodes[0])
        return replace(described, name=found.name, pools={**found.pools, **described.pools})
    return replace(found, cores=unbound_cores(len(found.cores)), gpus=())


def follower_commands(settings: Settings, plan: Plan) -> list[tuple[list[str], dict[str, str]]]:
    """The commands, with their environments, that together start a broker on each other node."""
    if settings.parent_job is not None or not plan.expected:
        return []
    packed = pack_settings(settings._replace(command=(), hosts=())).hex()
    argv = [sys.executable, "-P", "-m", "nestor.broker.follower", packed]
    if settings.emulate:
        return [([*argv, name], dict(os.environ)) for name in plan.expected]
    site = ssh_site(list(settings.hosts)) if settings.hosts else detect()
    if site is None or site.step_id is not None:
        return []  # the other ranks of the step are the followers
    hosts = [host for host in site.hosts if host.name != plan.node]
    environment = site.launch_environment(os.environ)
    return [(command, environment) for command in site.launch_commands(hosts, [*argv, "{host}"])]
