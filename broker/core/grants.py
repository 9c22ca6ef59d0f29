"""The parent's record of what a running job holds."""

from functools import partial

from nestor.broker.core import launches
from nestor.broker.core.ending import kill_parts
from nestor.broker.core.model import Attempt
from nestor.broker.core.state import State
from nestor.protocol.orders import Ended, Synced
from nestor.protocol.wire import pack
from nestor.scheduler_plugins.dispatcher import Denied, Running


def revise(state: State, attempt: Attempt, start_on: tuple[str, ...] = ()) -> None:
    """Record a new version. The job hears of it, and new nodes start, once that is synced."""
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy and run
    tenancy.version += 1
    state.changes.rows.grants[attempt.job.id] = pack((tenancy.version, run.allocation.pack()))
    state.changes.jobs[attempt.job.id] = attempt.job
    state.changes.once_synced.append(partial(_announce, state, attempt, tenancy.version, start_on))
    state.changes.urgent = True


def _announce(state: State, attempt: Attempt, version: int, start_on: tuple[str, ...]) -> None:
    assert attempt.tenancy
    attempt.tenancy.synced_version = version
    if nodes := tuple(node for node in start_on if node in attempt.open):
        launches.send_launches(state, attempt, nodes)
        if attempt.doomed:
            kill_parts(state, attempt)  # the first order to do so found nothing to kill


def on_node_left(state: State, attempt: Attempt, node: str, report: Ended) -> None:
    """A child's follower has ended, and all its tasks with it: the node is the parent's again."""
    assert attempt.run
    allocation = attempt.run.allocation
    state.dispatcher.resize(attempt.run, allocation - allocation.on([node]))
    state.outbox[node].append(Synced((attempt.id,)))
    if report.exit_code != 0:
        state.record("shrunk", f"lost {node}: {report.reason}", attempt.job.id)
    revise(state, attempt)


def on_decision(state: State, decision: Running | Denied) -> None:
    raise AssertionError(f"nobody asked for {decision}")
