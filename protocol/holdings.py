"""The messages of consent: what a running job holds, and what a child asks of its parent.

Every change names a token, so that one which is repeated after a crash applies once.
"""

from typing import Any, NamedTuple

from nestor.protocol.shape import Shape

NOTHING = Shape(tasks=0)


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
    term: int = 0
    applied: tuple[bytes, ...] = ()  # the tokens of the latest changes


class Grow(NamedTuple):
    token: bytes
    shape: Shape
    seconds: float = 0
    timeout: float | None = None
    automatic: bool = False  # an elastic child's own idea, which no parent passes up
    version: int | None = None  # of the holdings that a child knew when it asked


class Withdraw(NamedTuple):
    token: bytes  # of a `Grow`


class GiveBack(NamedTuple):
    token: bytes
    allocation: Any  # packed; nothing runs on it any more
    seconds: float
    term: int


Plea = Grow | Withdraw | GiveBack
