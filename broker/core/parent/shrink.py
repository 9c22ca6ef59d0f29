"""Consent, on the parent's side: how a running job comes to hold less."""

from functools import partial

from nestor.broker.core.jobs import control
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grant import Grant
from nestor.broker.core.parent.grants import Grants
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import NOTHING
from nestor.protocol.shape import Shape
from nestor.resources.allocation import Allocation
from nestor.resources.summary import describe
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher


def take_back(
    state: State, grants: Grants, grant: Grant, token: bytes, given: Allocation, seconds: float = 0
) -> str | None:
    """A job has stopped using some resources. Returns why it has to keep them, if it does."""
    attempt, run, before = grant.attempt, grant.run, grant.kept
    if token in grant.applied:
        return None
    after = before - given
    left = [node for node in before.nodes if node not in after.parts or not after.parts[node].cores]
    if attempt.nodes[0] in left:
        return "a job keeps a core on its first node; give back less"
    if seconds:
        if run.time_limit is None or run.started_at + run.time_limit - seconds <= state.now:
            return f"job {attempt.job.id} does not have that much time of its own left"
        control.set_time_limit(state, run, run.time_limit - seconds)
    grant.note_token(token)
    # A node that is given back whole stays charged until the job's part on it has ended.
    freed = before - after
    freed -= freed.on(left)
    grant.returned += freed
    grant.dismissed.update(left)
    state.after_commit(partial(_free, state, grants, grant, freed, left))
    state.record("shrunk", describe(before - grant.kept, seconds), attempt.job.id)
    grants.revise(grant)
    return None


def _free(state: State, grants: Grants, grant: Grant, freed: Allocation, left: list[str]) -> None:
    if grant.is_held:
        freed -= freed - grant.returned  # a node of it may have been lost meanwhile
        grant.returned -= freed
        state.dispatcher.resize(grant.run, grant.run.allocation - freed)
        grants.dismiss(grant, left)


def propose(
    state: State, grants: Grants, grant: Grant, token: bytes, shape: Shape, seconds: float
) -> None:
    """Tell a job that is not a child to do with less. Nothing is freed until it acknowledges."""
    attempt = grant.attempt
    if token in grant.applied:
        return
    surplus: Allocation | None = Allocation()
    if shape != NOTHING:
        own = Dispatcher(state.dispatcher.graph.grant(grant.kept - grant.leaving))
        surplus = own.choose_surplus(shape, attempt.nodes[0])
    if surplus is None:
        raise RefusedError(f"job {attempt.job.id} does not have that much to spare; ask for less")
    if not seconds:
        grant.note_token(token)
    elif refusal := take_back(state, grants, grant, token, Allocation(), seconds):
        raise RefusedError(refusal)
    grant.leaving += surplus
    grants.revise(grant)


def acknowledge(state: State, grants: Grants, grant: Grant, version: int) -> None:
    """An acknowledgement of an earlier version frees nothing: the job will answer the later."""
    if version == grant.version and grant.leaving:
        given, grant.leaving = grant.leaving, Allocation()
        take_back(state, grants, grant, b"version %d" % version, given)
