"""What is particular to a job that is an instance: how it starts, and what its exit means."""

import os
from typing import NamedTuple

from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grant import Grant
from nestor.protocol.orders import Launch, Slot
from nestor.protocol.settings import Settings, pack_settings
from nestor.protocol.states import FAILED, INTERRUPTED, TIMEOUT, WORK_LEFT


class ChildBrokers(NamedTuple):
    """How this instance starts the brokers of its children."""

    python: bytes
    listen: bool

    def launch(self, state: State, attempt: Attempt, node: str, launch: Launch) -> Launch:
        """A child runs its supervisor on its first node, and a follower on each of the others."""
        packed = pack_settings(self._settings(state, attempt, launch)).hex().encode()
        if node == attempt.nodes[0]:
            words = (b"nestor.broker.supervisor", packed, *launch.argv)
        else:
            words = (b"nestor.broker.follower", packed, os.fsencode(node))
            launch = launch._replace(time_limit=None, warning=None)
        slot = Slot._make(launch.slot or ())
        argv = (self.python, b"-P", b"-m", *words)
        return launch._replace(argv=argv, script=None, slot=slot._replace(tasks=(slot.whole,)))

    def _settings(self, state: State, attempt: Attempt, launch: Launch) -> Settings:
        parent, job = state.settings, attempt.job
        child = job.template.spec.child
        assert child
        return Settings(
            str(state.state_dir.child(job.id).path),
            cwd=launch.cwd,
            script=launch.script,
            remote_command=child.remote_command,
            keep_alive=child.keep_alive,
            ignore_failures=child.ignore_failures,
            scheduler=child.scheduler,
            placement=child.placement,
            predictor=child.predictor,
            listen=self.listen,
            interface=parent.interface,
            emulate=parent.emulate,
            fan_out=parent.fan_out,
            lease_seconds=parent.lease_seconds,
            grace_seconds=parent.grace_seconds,
            parent_job=job.id,
            is_worker=child.serves is not None,
            depth=parent.depth + 1,
            generation=str(attempt.id),
        )


def review_exit(attempt: Attempt, grant: Grant | None) -> KillReason | None:
    """A child that was killed, or ran out of time, has not failed."""
    outcome = attempt.outcome
    if attempt.kill_reason or outcome is None or outcome.state != FAILED:
        return None
    if outcome.signal is not None:
        text = f"its supervisor was {outcome.reason}"
        return KillReason(INTERRUPTED, text, overrides=True, is_loss=True)
    if outcome.exit_code != WORK_LEFT or not (grant and grant.is_out_of_time):
        return None
    if attempt.job.template.spec.time_limit is not None:
        return KillReason(TIMEOUT, "its work did not fit into its time limit", overrides=True)
    attempt.progress.is_out_of_time = True
    return KillReason(INTERRUPTED, "its work did not fit before the instance's end", overrides=True)
