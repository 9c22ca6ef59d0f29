"""Signals for running attempts: at a user's request, and as a warning before the end."""

from functools import partial

from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.state import State
from nestor.protocol.orders import Signal

_LEAST_NOTICE_SECONDS = 1.0  # for a task that has just started to install its handler


def signal(state: State, attempt: Attempt, number: int) -> None:
    for node in attempt.signalled_nodes:
        state.send(node, Signal(attempt.id, number))


def schedule_warning(state: State, attempt: Attempt) -> None:
    """Time the signal of `--signal` by the instance's end, in place of any earlier timing.

    An attempt that has a time limit of its own is warned by its launcher instead.
    """
    state.timers.cancel(attempt.warning_timer)
    run, horizon = attempt.run, state.dispatcher.horizon
    warning = attempt.job.template.spec.warning
    if warning and run and run.time_limit is None and horizon is not None:
        number, seconds = warning
        moment = max(horizon - seconds, state.now + _LEAST_NOTICE_SECONDS)
        attempt.warning_timer = state.timers.at(moment, partial(signal, state, attempt, number))
