"""The three plugins in use. One that misbehaves is reported and replaced by the default."""

import traceback
from math import inf
from typing import Any

from nestor.resources.draft import Draft
from nestor.scheduler_plugins.interface import Placement, Predictor, Scheduler
from nestor.scheduler_plugins.jobs import Running, Waiting
from nestor.scheduler_plugins.placements.pack import Pack
from nestor.scheduler_plugins.registry import DEFAULTS, describe_error, load
from nestor.scheduler_plugins.view import FAULTS, SHORTEST_RUN_SECONDS, View


class PluginSet:
    scheduler: Scheduler
    placement: Placement
    predictor: Predictor
    packs: bool

    def __init__(self) -> None:
        self.specs: dict[str, str] = {}
        self.faults: list[str] = []

    def choose(self, **choices: Any) -> None:
        """Replace plugins by kind, from specs or instances: all of them, or none if one is bad."""
        given = {kind: choice for kind, choice in choices.items() if choice is not None}
        plugins = {k: load(k, c) if isinstance(c, str) else c for k, c in given.items()}
        for kind, choice in given.items():
            setattr(self, kind, plugins[kind])
            self.specs[kind] = choice if isinstance(choice, str) else type(choice).__name__.lower()
        self.packs = type(self.placement) is Pack

    def fall_back(self, kind: str, error: BaseException) -> None:
        spec, default = self.specs[kind], DEFAULTS[kind]
        if spec == default:
            raise error  # the fault is Nestor's own, and there is nothing to fall back to
        frame = traceback.extract_tb(error.__traceback__)[-1]
        self.faults.append(
            f"the {kind} {spec} failed at {frame.filename}:{frame.lineno} "
            f"({describe_error(error)}); {default} has taken over"
        )
        self.choose(**{kind: default})

    def estimate(self, job: Waiting) -> float:
        """The predicted run time within the job's limit; infinite if there is neither."""
        limit = job.demand.time_limit or inf
        try:
            seconds = self.predictor.predict(job)
            if seconds is not None and not seconds >= 0:
                raise ValueError(f"it predicted {seconds!r} seconds")
        except FAULTS as error:
            self.fall_back("predictor", error)
            seconds = None
        return limit if seconds is None or seconds > limit else max(seconds, SHORTEST_RUN_SECONDS)

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        self.placement.place(draft, job, view)

    def note_finish(self, run: Running, now: float) -> None:
        try:
            self.predictor.learn(run.job, max(0.0, now - run.started_at))
        except FAULTS as error:
            self.fall_back("predictor", error)
        try:
            self.scheduler.finished(run, now)
        except FAULTS as error:
            self.fall_back("scheduler", error)
