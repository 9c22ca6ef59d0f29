"""Procedures: the core's work that takes several steps, with waits between them.

A procedure is a generator, so it reads from top to bottom although the core never blocks. It waits
with `yield from` and one of the functions in waits.py. Any event may be handled during a wait,
but none during a step.
"""

from collections.abc import Callable, Generator, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from nestor.broker.core.model.timers import Timer, Timers
from nestor.protocol.errors import NestorError

T = TypeVar("T")


class Wait(NamedTuple):
    """What a procedure waits for: a condition, or else a `wake` with this key."""

    condition: Callable[[], object] | None = None  # it is checked in every turn, so must be cheap
    key: Hashable = None
    deadline: float | None = None
    may_be_abandoned: bool = True


Steps = Generator[Wait, Any, T]


class Procedure:
    __slots__ = ("is_abandoned", "steps", "timer", "wait")

    def __init__(self, steps: Steps[Any]) -> None:
        self.steps = steps
        self.wait: Wait | None = None
        self.timer: Timer | None = None
        self.is_abandoned = False


class Procedures:
    def __init__(self, timers: Timers) -> None:
        self.have_run = False  # since the turn began, so that another may have work to do
        self._timers = timers
        self._conditions: dict[Procedure, Callable[[], object]] = {}
        self._by_key: dict[Hashable, dict[Procedure, None]] = {}

    def start(self, steps: Steps[Any]) -> Procedure:
        """Run a procedure up to its first wait. An error that it does not catch is a bug."""
        procedure = Procedure(steps)
        self._resume(procedure)
        return procedure

    def abandon(self, procedure: Procedure) -> None:
        """Raise GeneratorExit in a procedure, at the first wait that allows it."""
        procedure.is_abandoned = True
        if procedure.wait and procedure.wait.may_be_abandoned:
            self._end_wait(procedure)
            procedure.steps.close()

    def wake(self, key: Hashable, value: Any = None, error: NestorError | None = None) -> None:
        for procedure in list(self._by_key.get(key, ())):
            self._resume(procedure, value, error)

    def wake_each(self, keys: Iterable[Hashable]) -> None:
        for key in filter(self._by_key.__contains__, keys):
            self.wake(key)

    def check_conditions(self) -> None:
        for procedure in list(self._conditions):
            if (condition := self._conditions.get(procedure)) and condition():
                self._resume(procedure)

    def _resume(
        self, procedure: Procedure, value: Any = None, error: NestorError | None = None
    ) -> None:
        self.have_run = True
        self._end_wait(procedure)
        try:
            wait = procedure.steps.throw(error) if error else procedure.steps.send(value)
        except StopIteration:
            return
        self._begin_wait(procedure, wait)

    def _begin_wait(self, procedure: Procedure, wait: Wait) -> None:
        if procedure.is_abandoned and wait.may_be_abandoned:
            procedure.steps.close()
            return
        procedure.wait = wait
        if wait.condition:
            self._conditions[procedure] = wait.condition
        else:
            self._by_key.setdefault(wait.key, {})[procedure] = None
        if wait.deadline is not None:
            procedure.timer = self._timers.at(wait.deadline, partial(self._resume, procedure))

    def _end_wait(self, procedure: Procedure) -> None:
        wait, procedure.wait = procedure.wait, None
        if wait is None:
            return
        self._timers.cancel(procedure.timer)
        if wait.condition:
            del self._conditions[procedure]
            return
        del self._by_key[wait.key][procedure]
        if not self._by_key[wait.key]:
            del self._by_key[wait.key]
