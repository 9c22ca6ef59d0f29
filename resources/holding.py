"""What the ledger keeps of one run."""

from nestor.resources.allocation import Allocation
from nestor.resources.free import Claim


class Holding:
    """An entry in the ledger, which alone sets these fields."""

    __slots__ = ("allocation", "claim", "ends_at", "serial")

    allocation: Allocation
    claim: Claim  # as much of the allocation as is in the graph
    ends_at: float  # as expected; infinite if that is unknown
    serial: int
