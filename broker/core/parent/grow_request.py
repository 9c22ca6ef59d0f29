"""A running job's request for more, which waits in the queue for the scheduler's consent."""

from nestor.broker.core.child.own_grant import PendingGrow
from nestor.broker.core.model.timers import Timer
from nestor.broker.core.parent.grant import Grant
from nestor.protocol.holdings import Grow
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins.engine.dispatcher import Demand, Waiting


class GrowRequest(Waiting):
    __slots__ = (
        *("denial", "expires_at", "grant", "grow", "is_granted", "known_lack", "known_version"),
        *("passed_up", "timer"),
    )

    def __init__(self, grant: Grant, grow: Grow, now: float) -> None:
        job, run = grant.attempt.job, grant.run
        time_left = None
        if grow.seconds and run.time_limit is not None:
            time_left = run.started_at + run.time_limit + grow.seconds - now
        super().__init__(job.id, Demand(grow.shape, time_left, job.demand.priority), now, count=0)
        self.grows = run
        self.grant = grant
        self.grow = grow
        self.known_version = grant.version if grow.version is None else grow.version  # of the grant
        self.expires_at = None if grow.timeout is None else now + grow.timeout
        self.timer: Timer | None = None
        self.passed_up: list[PendingGrow] = []  # what this instance has asked its parent for it
        # Why it could never fit, kept until the graph or what the job holds changes.
        self.known_lack: tuple[ResourceGraph, Allocation, str | None] | None = None
        self.is_granted = False
        self.denial: str | None = None

    @property
    def is_decided(self) -> bool:
        return self.is_granted or self.denial is not None

    def objection(self, extra: Allocation) -> str | None:
        """What stands in the way of granting `extra`, whatever the scheduler thinks."""
        grant, attempt = self.grant, self.grant.attempt
        if grant.is_ending:
            return "the job is ending"
        if self.known_version < grant.last_loss:
            # The child has to learn of a loss before it can be given the same node again.
            return "it has just lost a node; ask again"
        if grant.reclaimed_to is not None:
            return "the parent is reclaiming resources for its own queue"
        touched = {*extra.nodes, *(account.vertex for account in extra.charges)}
        if touched & {*grant.dismissed, *grant.leaving.nodes}:
            return "the job is leaving the nodes that were free; ask again"
        is_spread = len(attempt.nodes) > 1 and not attempt.is_one_process
        if is_spread and not attempt.open_nodes.issuperset(extra.nodes):
            return "a job with tasks on several nodes gets more nodes only if it has --once"
        if extra and (size := grant.elasticity(extra)) and size.units > size.maximum:
            return f"that would pass its elastic maximum of {size.maximum}"
        return None
