"""The messages of consent: what a running job holds, and what a child asks of its parent.

Every change names a token, so that one which is repeated after a crash applies once.
"""

from typing import Any, NamedTuple

from nestor.protocol.shape import Shape

NOTHING = Shape(tasks=0)


class Elasticity(NamedTuple):
    """The size of an elastic child, and its bounds."""

    unit: Shape  # one node, or one task
    units: int
    minimum: int
    maximum: int
    reclaimed_to: int | None  # the parent wants all beyond this many back


class Holdings(NamedTuple):
    """One version of a grant, as its job is told of it."""

    version: int
    graph: dict[str, Any]  # a packed resource graph
    end_time: float | None
    horizon: float | None  # when a child stops, so as to be done by the end
    is_cancelled: bool
    elasticity: Elasticity | None
    leaders: int  # how many a child has had under this grant
    applied: tuple[bytes, ...]  # the tokens of the latest changes

    @classmethod
    def read(cls, fields: Any) -> "Holdings":
        holdings = cls._make(fields)
        if holdings.elasticity is None:
            return holdings
        unit, *sizes = holdings.elasticity
        return holdings._replace(elasticity=Elasticity._make((Shape._make(unit), *sizes)))


class Grow(NamedTuple):
    token: bytes
    shape: Shape
    seconds: float = 0
    timeout: float | None = None
    automatic: bool = False  # an elastic child's own idea, which no parent passes up
    version: int | None = None  # of the holdings that a child knew when it asked


class GiveBack(NamedTuple):
    token: bytes
    allocation: Any  # packed; nothing runs on it any more
    seconds: float
    leaders: int  # as in the holdings, so that an earlier leader of the child is not heard


class Consent(NamedTuple):
    """A parent's answer to a child that asks for a change."""

    denial: str | None  # the reason for a no
    holdings: Holdings

    @classmethod
    def read(cls, fields: Any) -> "Consent":
        return cls(fields[0], Holdings.read(fields[1]))
