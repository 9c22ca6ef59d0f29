"""The three kinds of plugin. docs/plugins.md shows how to write one.

A plugin's options are the keyword arguments of its constructor, and the first line of its
docstring is its description. It must not read a clock or a global source of randomness: the
simulator runs the same code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from nestor.resources.draft import Draft
from nestor.scheduler_plugins.jobs import Running, Waiting
from nestor.scheduler_plugins.view import View


@dataclass(frozen=True)
class Grant:
    """Let the child grow now if there is room, ahead of the queue."""


@dataclass(frozen=True)
class Queue:
    """Let the request take its turn like any job; consent is asked again at the next pass."""


@dataclass(frozen=True)
class Deny:
    """Refuse the request for good."""

    reason: str


class Scheduler(ABC):
    """Decides who goes next."""

    backfills = False  # whether a job may start before one ahead of it; shapes expected starts

    _deciding_methods: ClassVar[tuple[str, ...]] = ("schedule",)  # what `next_job` foretells

    def __init_subclass__(cls) -> None:
        # A promise about one order says nothing about another, which may also come from a mixin.
        for base in cls.__mro__:
            if "next_job" in vars(base):
                return
            if any(name in vars(base) for name in cls._deciding_methods):
                cls.next_job = Scheduler.next_job  # type: ignore[method-assign]
                return

    @abstractmethod
    def schedule(self, view: View) -> None:
        """Start what should start now. Called whenever jobs or resources have changed."""

    def next_job(self, view: View) -> Waiting | None:
        """The job that would certainly start next if resources of its shape were freed now.

        Answering lets the broker line that job up on a node ahead of time. A job of the same
        priority that arrives afterwards does not take its place.
        """
        return None

    def consent(self, request: Waiting, view: View) -> Grant | Queue | Deny:
        """Answer a child that asks to grow. By default it may, if that does not delay the head."""
        head = next(view.queue(), request)
        if head is not request:
            if view.fits(head):
                return Queue()  # who the head is will be known only after this pass
            view.reserve(head)
        return Grant() if view.fits(request) else Queue()

    def may_preempt(self, job: Waiting, run: Running) -> bool:
        """Whether `job` may evict `run`, which is preemptible and of lower priority."""
        return True

    def finished(self, run: Running, now: float) -> None:  # noqa: B027
        """A run has ended of its own accord."""


class Placement(ABC):
    """Decides where a job goes."""

    @abstractmethod
    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        """Put the tasks of a job that fits on nodes. Any that are left over are packed."""


class Predictor(ABC):
    """Estimates how long a job will run."""

    per_job = False  # whether jobs of equal demand may get different answers at the same moment

    @abstractmethod
    def predict(self, job: Waiting) -> float | None:
        """Seconds, or None for no idea. The time limit caps the answer."""

    def learn(self, job: Waiting, seconds: float) -> None:  # noqa: B027
        """A run of this job has ended of its own accord after so long."""
