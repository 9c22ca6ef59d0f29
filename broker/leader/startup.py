"""What a leader finds out and records before it has a core: its nodes, and its epoch."""

import os
import socket
import sqlite3
import sys
import time
from pathlib import Path
from typing import NamedTuple

from nestor.broker.core.core import Core
from nestor.broker.core.instance.instance import Setup
from nestor.broker.core.parent.children import ChildBrokers
from nestor.broker.leader.parent_link import ParentLink
from nestor.broker.sites import bootstrap
from nestor.broker.sites.bootstrap import Plan
from nestor.protocol.leader_channel import Begin
from nestor.protocol.settings import Settings
from nestor.resources.graph import NODE, ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import absolute_spec
from nestor.storage.database import open_for_writing, storage_error
from nestor.storage.epoch import PLUGIN_KINDS, begin_epoch
from nestor.storage.resuming import resume_advice
from nestor.storage.state_dir import StateDir


class Startup(NamedTuple):
    core: Core
    setup: Setup
    plan: Plan
    database: sqlite3.Connection


def start(settings: Settings, begin: Begin, parent: ParentLink | None) -> Startup:
    plan, state_dir, machine = Plan._make(begin.plan), StateDir(settings.state_dir), None
    if parent:
        granted = ResourceGraph.unpack(parent.holdings.graph).nodes
        others = tuple(node.name for node in granted if node.name != plan.node)
        listen = plan.listen or bool(others)
        plan = plan._replace(expected=others, listen=listen, clock_offset=parent.clock_offset)
    elif settings.machine:
        from nestor.resources.machine import read_machine

        machine = read_machine(settings.machine)
    own_node = Vertex(plan.node, NODE) if parent else bootstrap.own_node(settings, plan, machine)
    chosen = {kind: spec for kind in PLUGIN_KINDS if (spec := getattr(settings, kind))}
    plugins = {kind: absolute_spec(spec, Path.cwd()) for kind, spec in chosen.items()}
    now = time.monotonic() + plan.clock_offset
    database = open_for_writing(state_dir.database)
    try:
        database.execute("BEGIN")
        setup = Setup(
            settings=settings,
            epoch=begin_epoch(database, settings, now, plugins, parent.results if parent else 0),
            own_node=own_node,
            other_nodes=tuple(plan.expected),
            is_restart=begin.is_restart,
            lease_is_over=begin.waited_out_lease,
            end_time=plan.end_time,
            machine=machine,
            holdings=parent.holdings if parent else None,
            child_brokers=ChildBrokers(os.fsencode(sys.executable), plan.listen),
            resume_advice=resume_advice(state_dir),
            host=socket.gethostname(),
            pid=os.getpid(),
            supervisor_pid=os.getppid(),
        )
        core = Core(setup, now)
        database.execute("COMMIT")  # only now, so that settings which are refused leave no trace
    except sqlite3.Error as error:
        raise storage_error(state_dir.database, error) from error
    return Startup(core, setup, plan, database)


def usable_part(vertex: Vertex, setup: Setup, plan: Plan) -> Vertex:
    """What the instance may use of a node that a broker has found. A child's grant says that."""
    if vertex.name == plan.node or setup.holdings:
        return vertex
    return bootstrap.admit_node(setup.settings, plan, setup.machine, vertex)
