"""Finding a node on which jobs fail at once while they succeed elsewhere.

Such a node frees its cores fastest, so it would be given, and would ruin, a whole ensemble. Quick
failures are therefore held back while they keep coming, and any success on the node lets them go.
A streak too long for chance makes the node suspect: it gets no more work, and the failed elements
run again elsewhere, as probes. If one probe does better, the node is drained. If all fail as fast,
the jobs are at fault.
"""

from dataclasses import dataclass, field
from functools import partial

from nestor.broker.core.jobs import ending
from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.node import Node
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol.states import FAILED, INTERRUPTED
from nestor.scheduler_plugins.engine.dispatcher import Demand

QUICK_SECONDS = 1.0
LONG_STREAK = 16  # unlikely on a good node, even if every other job fails
SHORT_STREAK = 3  # enough once the queue has run dry, if nothing ever worked on the node
BLAME_SECONDS = 5.0  # once jobs are found to be at fault, their like are left to fail this long


@dataclass(eq=False)
class _History:
    node: Node
    streak: list[Attempt] = field(default_factory=list)  # the quick failures that are held back
    last_success_at: float = 0.0

    @property
    def is_healthy(self) -> bool:
        return not self.node.is_suspect and len(self.streak) < SHORT_STREAK


class NodeHealth:
    def __init__(self, state: State, nodes: Nodes) -> None:
        self._state = state
        self._nodes = nodes
        self._histories: dict[str, _History] = {}
        self._probes: dict[tuple[int, int], str] = {}  # the suspect node, by job and position
        self._fail_anywhere: set[Demand] = set()
        state.hooks.holds_outcome.append(self._holds_outcome)

    def advance(self) -> None:
        """With no healthy node left to run them on, probes would wait for ever."""
        if self._probes and not any(each.is_healthy for each in self._usable()):
            for name in dict.fromkeys(self._probes.values()):
                self._set_suspect(self._history(name), False)
            self._probes.clear()

    def _holds_outcome(self, attempt: Attempt) -> bool:
        if len(self._state.nodes) == 1:
            return False
        job, outcome, history = attempt.job, attempt.outcome, self._history(attempt.nodes[0])
        assert outcome and attempt.started_at is not None
        suspect = self._probes.pop((job.id, attempt.position), None) if self._probes else None
        if outcome.state != FAILED or outcome.at - attempt.started_at >= QUICK_SECONDS:
            if suspect:
                self._blame_node(suspect)
            if self._fail_anywhere and attempt.tries.number == 1:
                self._fail_anywhere.discard(job.demand)
            history.last_success_at = self._state.now
            if history.streak and not history.node.is_suspect:
                self._let_go(history)
            return False
        if suspect and suspect not in self._probes.values():
            self._blame_jobs(self._history(suspect), attempt)
        spec = job.template.spec
        if suspect or job.demand in self._fail_anywhere or spec.bound or len(attempt.nodes) > 1:
            return False
        if spec.max_running and spec.max_running < SHORT_STREAK:  # what is held counts as running
            return False
        self._hold(history, attempt)
        return True

    def _hold(self, history: _History, attempt: Attempt) -> None:
        state, streak = self._state, history.streak
        streak.append(attempt)
        # Somebody may be waiting for a job that is alone.
        in_ensemble = len(streak) > 1 or attempt.job.template.indexes or state.dispatcher.waiting
        patience_seconds = QUICK_SECONDS if in_ensemble else QUICK_SECONDS / 2
        state.timers.at(state.now + patience_seconds, partial(self._decide, history, attempt))
        if len(streak) >= SHORT_STREAK and not any(each.is_healthy for each in self._usable()):
            for each in self._usable():
                if each.streak:
                    self._blame_jobs(each, attempt)
        elif len(streak) >= LONG_STREAK and not history.node.is_suspect:
            self._set_suspect(history, True)

    def _decide(self, history: _History, latest: Attempt) -> None:
        """No failure has followed `latest` for a while."""
        streak, node = history.streak, history.node
        if not streak or streak[-1] is not latest:
            return
        never_worked = history.last_success_at < streak[0].job.submitted_at
        if node.name in self._nodes.drained or node.name in self._probes.values():
            self._run_elsewhere(history)
        elif not (node.is_suspect or (never_worked and len(streak) >= SHORT_STREAK)):
            self._let_go(history)
        elif node.is_present and not self._has_survivor(history) and self._can_probe(history):
            self._set_suspect(history, True)
            self._run_elsewhere(history)
            self._watch_probes(history)
        else:
            self._blame_jobs(history, latest)

    def _has_survivor(self, history: _History) -> bool:
        """Whether an attempt that started along with the failures, or after them, still runs."""
        earliest = (history.streak[0].started_at or 0) - QUICK_SECONDS
        return any(
            earliest <= attempt.started_at <= self._state.now - QUICK_SECONDS / 2
            for attempt in history.node.attempts.values()
            if attempt.started_at is not None
        )

    def _can_probe(self, history: _History) -> bool:
        """Whether the jobs fit on other nodes that do well, or are idle after a long streak."""
        failed = history.streak[0]
        others = [
            each.node.vertex
            for each in self._usable()
            if each.is_healthy
            if each.last_success_at > failed.job.submitted_at
            or any(a.job.template is failed.job.template for a in each.node.attempts.values())
            or (history.node.is_suspect and not each.node.attempts)
        ]
        refusal = partial(self._state.dispatcher.refusal, failed.demand.shape)
        return bool(others) and not refusal(self._nodes.graph_of(others))

    def _run_elsewhere(self, history: _History) -> None:
        node, streak, history.streak = history.node, history.streak, []
        for attempt in streak:
            if attempt.id in self._state.attempts and attempt.outcome:
                if node.is_suspect:
                    self._probes[attempt.job.id, attempt.position] = node.name
                text = f"jobs fail at once on {node.name}: {attempt.outcome.reason}"
                reason = KillReason(INTERRUPTED, text, overrides=True, is_loss=True)
                ending.kill(self._state, attempt, reason)

    def _watch_probes(self, history: _History) -> None:
        """A probe that merely keeps running has done better, and cancelled ones prove nothing."""
        state, name = self._state, history.node.name
        for job_id, position in [key for key, suspect in self._probes.items() if suspect == name]:
            job = state.jobs.get(job_id)
            if job is None or position not in job.progress.unfinished:
                del self._probes[job_id, position]
            elif (probe := state.attempt_at(job, position)) and probe.open_nodes:
                started_at = probe.started_at or state.now
                if state.now - started_at > QUICK_SECONDS:
                    self._blame_node(name)
                    return
        if name in self._probes.values():
            state.timers.at(state.now + QUICK_SECONDS / 2, partial(self._watch_probes, history))
        elif not history.streak:
            self._set_suspect(history, False)

    def _blame_node(self, name: str) -> None:
        self._probes = {key: suspect for key, suspect in self._probes.items() if suspect != name}
        if self._state.nodes[name].is_suspect:
            self._state.dispatcher.note_failure(name)
            self._nodes.set_drained([name], "jobs fail at once here, and not elsewhere")

    def _blame_jobs(self, history: _History, example: Attempt) -> None:
        state, demand = self._state, example.job.demand
        if demand not in self._fail_anywhere:
            self._fail_anywhere.add(demand)
            state.timers.at(state.now + BLAME_SECONDS, partial(self._fail_anywhere.discard, demand))
        self._set_suspect(history, False)
        self._let_go(history)

    def _let_go(self, history: _History) -> None:
        streak, history.streak = history.streak, []
        for attempt in streak:
            ending.conclude(self._state, attempt)

    def _set_suspect(self, history: _History, is_suspect: bool) -> None:
        history.node.is_suspect = is_suspect
        self._nodes.update_use(history.node)

    def _history(self, name: str) -> _History:
        """A node that has left and joined again starts afresh."""
        node, history = self._state.nodes[name], self._histories.get(name)
        if history is None or history.node is not node:
            history = self._histories[name] = _History(node)
        return history

    def _usable(self) -> list[_History]:
        vertices = self._state.dispatcher.graph.vertices  # which lack a leader on a login node
        return [
            self._history(name)
            for name, node in self._state.nodes.items()
            if node.is_present and name in vertices and name not in self._nodes.drained
        ]
