"""Consent, on the parent's side: the record of what each child or resized job holds.

This record is the truth. A new version is synced before the job hears of it. Resources are freed
only once the job has no process left on their node, or has given them back and that is synced.
Otherwise a restarted leader could find them in both the record and another job's hands.
"""

from collections.abc import Iterable
from functools import partial

from nestor.broker.core.jobs import launches, reports, standby
from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.children import ChildBrokers, review_exit
from nestor.broker.core.parent.grant import Grant
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import Holdings
from nestor.protocol.orders import Ended, Kill, Synced
from nestor.protocol.wire import pack

# A child stops this long before its own time limit, or a tenth of the limit if that is less.
CHILD_STOP_BEFORE_SECONDS = 10.0
SIGN_OFF_SECONDS = 3.0  # at least, for the broker of a node that is given back


class Grants:
    def __init__(self, state: State, brokers: ChildBrokers) -> None:
        self.by_attempt: dict[Attempt, Grant] = {}  # until the attempt's outcome is settled
        self.elastic: dict[Attempt, Grant] = {}  # those of elastic children, while they are held
        self.launching: dict[Grant, None] = {}  # those with nodes that await a commit
        self._state = state
        self._brokers = brokers
        state.hooks.takes_launch.append(self._takes_launch)
        state.hooks.takes_part_end.append(self._takes_part_end)
        state.hooks.time_limit_changed.append(self._on_time_limit_changed)
        state.hooks.horizon_moved.append(self._on_horizon_moved)
        state.hooks.node_reconnected.append(self._on_node_reconnected)
        state.hooks.exited.append(self._on_exited)
        state.hooks.reviews_outcome.append(self._review_outcome)

    def of(self, attempt: Attempt) -> Grant:
        """A job that is not a child has a grant from the first time that it is needed."""
        if attempt.run is None:
            raise RefusedError(f"job {attempt.job.id} is not running")
        if attempt not in self.by_attempt:
            grant = self.by_attempt[attempt] = Grant(attempt, attempt.run)
            attempt.has_grant = True
            if grant.elasticity():
                self.elastic[attempt] = grant
            standby.leave(self._state, attempt)
        return self.by_attempt[attempt]

    def holdings(self, grant: Grant) -> Holdings:
        """For the job's eyes only while the grant `is_settled`."""
        run = grant.run
        horizon = end_time = self._state.dispatcher.horizon
        if run.time_limit is not None:
            end_time = min(run.started_at + run.time_limit, end_time or float("inf"))
            horizon = end_time - min(CHILD_STOP_BEFORE_SECONDS, run.time_limit / 10)
        return Holdings(
            version=grant.version,
            graph=self._state.whole_graph.grant(grant.kept - grant.leaving).pack(),
            end_time=end_time,
            horizon=horizon,
            is_cancelled=grant.attempt.is_cancelled,
            elasticity=grant.elasticity(),
            leaders=grant.leaders,
            applied=grant.applied,
        )

    def revise(self, grant: Grant, start_on: Iterable[str] = ()) -> None:
        """Record a new version. The job hears of it, and new nodes start, once that is synced."""
        state = self._state
        grant.version += 1
        grant.unlaunched |= dict.fromkeys(start_on, grant.version)
        if grant.unlaunched:
            self.launching[grant] = None
        if grant.reclaimed_to and (size := grant.elasticity()) and size.units <= grant.reclaimed_to:
            grant.reclaimed_to = None
        # A record without the first node would make the next leader take a follower's for it.
        if grant.attempt.nodes[0] in grant.run.allocation.parts:
            state.changes.rows.grants[grant.attempt.job.id] = pack(grant.record())
        state.save_job(grant.attempt.job)
        state.after_commit(partial(self._on_synced, grant, grant.version))

    def dismiss(self, grant: Grant, nodes: Iterable[str]) -> None:
        """End a job's parts on those of these nodes that it has given back."""
        grace_seconds = max(self._state.settings.grace_seconds, SIGN_OFF_SECONDS)
        for node in sorted(grant.dismissed.intersection(nodes)):
            self._state.send(node, Kill(grant.attempt.id, grace_seconds))

    def advance(self) -> None:
        """No node can report the end of a part that was killed before it was launched."""
        for grant in [grant for grant in self.launching if grant.is_ending]:
            for node in self._take_unlaunched(grant, grant.version):
                reports.drop_part(self._state, grant.attempt, node, None)
            self._state.timers.turn_at(self._state.now)  # for the resources that this has freed

    def _on_synced(self, grant: Grant, version: int) -> None:
        state, attempt = self._state, grant.attempt
        grant.synced_version = version
        if not grant.is_ending and (nodes := self._take_unlaunched(grant, version)):
            for node, launch in launches.for_each_node(state, attempt):
                if node in nodes:
                    if attempt.is_instance:
                        launch = self._brokers.launch(state, attempt, node, launch)
                    launches.send(state, attempt.job, node, launch)
            self.dismiss(grant, nodes)

    def _take_unlaunched(self, grant: Grant, version: int) -> list[str]:
        due = [node for node, awaited in grant.unlaunched.items() if awaited <= version]
        for node in due:
            del grant.unlaunched[node]
        if not grant.unlaunched:
            self.launching.pop(grant, None)
        return [node for node in due if node in grant.attempt.open_nodes]

    # Hooks

    def _takes_launch(self, attempt: Attempt) -> bool:
        if attempt.is_instance:
            grant = self.of(attempt)
            grant.version = grant.synced_version = 0
            self.revise(grant, start_on=attempt.nodes)
        return attempt.is_instance

    def _takes_part_end(self, attempt: Attempt, node: str, report: Ended) -> bool:
        """A child goes on without a follower, and any job without a node that it has given back."""
        state, grant = self._state, self.by_attempt.get(attempt)
        if not (attempt.is_instance or (grant and node in grant.dismissed)):
            return False
        if attempt.is_being_killed:
            return True
        state.send(node, Synced((attempt.id,)))
        if grant is None:  # all of it ended while there was no leader
            return True
        grant.returned -= grant.returned.on([node])
        state.dispatcher.resize(grant.run, grant.run.allocation - grant.run.allocation.on([node]))
        if node in grant.dismissed:
            grant.dismissed.remove(node)
            return True
        if report.exit_code != 0:
            state.record("shrunk", f"lost {node}: {report.reason}", attempt.job.id)
        grant.last_loss = grant.version + 1
        self.revise(grant)
        return True

    def _on_time_limit_changed(self, attempt: Attempt) -> None:
        if grant := self.by_attempt.get(attempt):
            self.revise(grant)

    def _on_horizon_moved(self) -> None:
        for attempt, grant in self.by_attempt.items():
            if grant.is_held and not attempt.job.template.indexes:
                self.revise(grant)

    def _on_node_reconnected(self, node: str) -> None:
        for attempt in self._state.nodes[node].attempts.values():
            if (grant := self.by_attempt.get(attempt)) and not grant.is_ending:
                self.dismiss(grant, [node])

    def _on_exited(self, attempt: Attempt) -> None:
        if attempt.has_grant:
            self._state.changes.rows.grants[attempt.job.id] = None
            self.elastic.pop(attempt, None)

    def _review_outcome(self, attempt: Attempt) -> KillReason | None:
        grant = self.by_attempt.pop(attempt, None)
        return review_exit(attempt, grant) if attempt.is_instance else None
