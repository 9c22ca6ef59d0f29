"""What a running job holds, as its instance tells it."""

from typing import Any, NamedTuple


class Elasticity(NamedTuple):
    unit: tuple[Any, ...]  # a `Shape`: one node, or one task
    units: int
    minimum: int
    maximum: int
    recalled_to: int | None  # the parent wants all beyond this many back


class Holdings(NamedTuple):
    version: int
    graph: dict[str, Any]  # a packed resource graph
    end_time: float | None
    horizon: float | None  # when a child stops, so as to be done by the end
    verdict: str | None  # the state that the job is being ended with
    elasticity: tuple[Any, ...] | None  # an `Elasticity`
