"""Which nodes lie behind a switch or a shared pool that is too full for a job.

Few accounts fill or empty from one question to the next, so an answer is amended, not found anew.
"""

from collections.abc import Iterable, Sequence

from nestor.resources.index import Routes


class Cut:
    """The nodes behind a shared account with less than `least` free, though perhaps not all."""

    __slots__ = ("_full", "_least", "_nodes", "_shared", "unseen")

    def __init__(self, routes: Routes, least: int) -> None:
        self._shared = routes.shared
        self._least = least
        self._full: set[int] = set()
        self._nodes = 0
        # The charges that have changed since the last answer; at first, all.
        self.unseen: list[Iterable[tuple[int, int]]] = [routes.shared.items()]

    def copy(self) -> "Cut":
        twin = Cut.__new__(Cut)
        twin._shared, twin._least, twin._nodes = self._shared, self._least, self._nodes
        twin._full, twin.unseen = self._full.copy(), self.unseen.copy()
        return twin

    def nodes(self, free: Sequence[int]) -> int:
        if self.unseen:
            shared = self._shared
            for account in {key for charges in self.unseen for key, _ in charges} & shared.keys():
                if free[account] < self._least:
                    if account not in self._full:
                        self._nodes |= shared[account]
                        self._full.add(account)
                elif account in self._full:
                    self._nodes ^= self._nodes & shared[account]
                    self._full.remove(account)
            self.unseen.clear()
        return self._nodes
