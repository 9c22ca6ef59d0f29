"""The ledger over time: when a job would fit, and what may start without delaying a reservation.

Free resources only grow as running jobs end, and shrink only where a reservation begins. So each
reservation remembers what is spare at its start, and a job fits for a span of time if it fits at
the beginning and in the spare of every reservation that begins within it.

While every reserved job would take any cores at all, only numbers of cores are tracked. The first
job that is choosier pins each reservation to particular nodes, pools and edges.
"""

from bisect import insort
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import merge
from math import inf
from operator import attrgetter

from nestor.resources.draft import first_fit, has_totals
from nestor.resources.free import Claim, Free
from nestor.resources.holding import Holding
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need

Place = Callable[[Need, Free], Claim | None]


@dataclass(slots=True)
class _Reservation:
    need: Need | None  # None for a hold, which cannot move
    start: float
    end: float
    guarded_from: float  # jobs that end by this time may use what is reserved
    claim: Claim
    spare_cores: int
    spare: Free | None  # once pinned


class Timeline:
    """A plan made during one scheduling pass. It changes nothing in the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._awaited: list[Holding] = []  # outlasts the pass, to spare the next one a search
        self.reset(0.0)

    def reset(self, now: float) -> None:
        """Forget all reservations. No holding may be expected to have ended by `now`."""
        self.now = now
        self.closed = False  # every free core is kept for a job with no known start
        self._reservations: list[_Reservation] = []  # by start
        self._pinned = False
        self._open_ended = False

    def spare_cores(self, duration: float) -> int:
        """The most cores that a job of this length could start on now."""
        if self.closed:
            return 0
        cores, end = self.ledger.free.total_cores, self.now + duration
        for reservation in self._reservations:
            if reservation.guarded_from < end and reservation.spare_cores < cores:
                cores = reservation.spare_cores
        return max(cores, 0)

    def place_now(self, need: Need, duration: float, place: Place) -> Claim | None:
        """A place for a job that starts now and delays no reservation."""
        ledger = self.ledger
        spare_cores = self.spare_cores(duration)
        if need.cores > spare_cores or need.failed_at == ledger.releases:
            return None
        crossed = []
        if self._pinned:
            crossed = [r for r in self._reservations if r.guarded_from < self.now + duration]
            if not all(r.spare and has_totals(need, r.spare) for r in crossed):
                return None
        claim = place(need, ledger.free)
        if claim is None:
            need.failed_at = ledger.releases
            return None
        if not self._pinned:
            return claim if claim.cores <= spare_cores else None
        if all(r.spare and r.spare.covers(claim) for r in crossed):
            return claim
        elsewhere = place(need, _narrow(ledger.free, crossed))
        return elsewhere or (claim if self._move_aside(claim) else None)

    def note_start(self, claim: Claim, end: float) -> None:
        """Count a job that has been entered in the ledger since the reservations were made."""
        for reservation in self._reservations:
            if reservation.guarded_from < end:
                _take_from_spare(reservation, claim)

    def reserve(
        self, need: Need, duration: float, *, slack: float = 0, not_before: float = -inf
    ) -> float | None:
        """Reserve the earliest span in which a job fits, and return its start.

        If that depends on jobs with no expected end, the answer is None. The first job of a pass
        for which this is so keeps, of what is free now, whatever it is going to need.
        """
        if self.closed:
            return None
        if not (need.fluid or self._pinned):
            self._pin()
        if reservation := self._earliest(need, duration, not_before):
            reservation.guarded_from += slack
            self._add(reservation)
            return None if self._open_ended else reservation.start
        if not self._open_ended:
            self._open_ended = True
            self._keep_for(need)
        return None

    def hold(self, need: Need, awaited: Iterable[Holding]) -> None:
        """Keep what a job will need, besides what it gets when the `awaited` have ended."""
        if not self._pinned:
            self._pin()
        free = self.ledger.free
        then = free.copy()
        for holding in awaited:
            then.give(holding.claim)
        if claim := first_fit(need, then):
            then.take(claim)
            held = free.excess_over(then, claim)
            spare = free.copy()
            spare.take(held)
            self._add(_Reservation(None, self.now, inf, -inf, held, spare.total_cores, spare))

    def _keep_for(self, need: Need) -> None:
        if need.fluid:
            self.closed = True
            return
        # Waiting for the oldest jobs means that no later one can ever add to the wait.
        holdings, free = self.ledger.holdings, self.ledger.free
        awaited = make_room(need, free.copy(), (h for h in self._awaited if h in holdings))
        if awaited is None:
            awaited = make_room(need, free.copy(), holdings)
        self._awaited = awaited or []
        self.hold(need, self._awaited)

    def _earliest(self, need: Need, duration: float, not_before: float) -> _Reservation | None:
        ahead = self._reservations
        if self._pinned and not ahead and not_before <= self.now:
            return self._earliest_alone(need, duration)
        free = self.ledger.free.copy() if self._pinned else None
        for start, cores in self._moments(free):
            if cores < need.cores or start < not_before:
                continue
            end = start + duration
            crossed = [r for r in ahead if start < r.start < end]
            if crossed and any(need.cores > r.spare_cores for r in crossed):
                continue
            if free is None:
                claim = Claim(need.cores, ())
                return _Reservation(need, start, end, start, claim, cores - claim.cores, None)
            if found := first_fit(need, _narrow(free, crossed) if crossed else free):
                free.take(found)
                return _Reservation(need, start, end, start, found, free.total_cores, free)
        return None

    def _earliest_alone(self, need: Need, duration: float) -> _Reservation | None:
        """With no reservations room only grows, so the search can begin anywhere in time."""
        too_soon, in_time = self.ledger.projections()
        start, free = self.now, too_soon.free
        while (claim := first_fit(need, free)) and too_soon.step_back():
            pass
        while claim is None:
            if (next_end := too_soon.next_end()) is None:
                return None
            start, free = next_end, in_time.free
            in_time.move_to(start)
            if (claim := first_fit(need, free)) is None:
                too_soon.move_to(start)
        spare = free.copy()
        spare.take(claim)
        return _Reservation(need, start, start + duration, start, claim, spare.total_cores, spare)

    def _moments(self, free: Free | None) -> Iterator[tuple[float, int]]:
        """Each time that something changes, with the cores free then; `free` is kept in step."""
        changes: Iterable[tuple[float, int, Holding | _Reservation]] = self.ledger.ends
        if self._reservations:
            numbered = list(enumerate(self._reservations, start=1))
            planned = [(r.start, -number, r) for number, r in numbered]
            planned += [(r.end, number, r) for number, r in numbered if r.end != inf]
            planned.sort()
            changes = merge(changes, planned, key=lambda change: change[0])
        time, cores = self.now, self.ledger.free.total_cores
        for at, number, holder in changes:  # a negative number marks a beginning
            if at > time:
                yield time, cores
                time = at
            cores += holder.claim.cores if number > 0 else -holder.claim.cores
            if free is not None:
                (free.give if number > 0 else free.take)(holder.claim)
        yield time, cores

    def _add(self, new: _Reservation) -> None:
        for reservation in self._reservations:
            if new.start <= reservation.start < new.end:
                _take_from_spare(reservation, new.claim)
        insort(self._reservations, new, key=attrgetter("start"))

    def _pin(self) -> None:
        """Choose nodes for the reservations so far. In order of start, each finds its cores."""
        floating, self._reservations, self._pinned = self._reservations, [], True
        for old in floating:
            if old.need and (new := self._earliest(old.need, old.end - old.start, old.start)):
                new.guarded_from = old.guarded_from
                self._add(new)

    def _move_aside(self, claim: Claim) -> bool:
        """Try to keep a lone reservation's time on other resources than those of `claim`."""
        lone, *others = self._reservations
        if others or lone.need is None or lone.spare is None:
            return False
        spare = lone.spare.copy()
        spare.give(lone.claim)
        spare.take(claim)
        if (moved := first_fit(lone.need, spare)) is None:
            return False
        spare.take(moved)
        spare.give(claim)
        lone.claim, lone.spare, lone.spare_cores = moved, spare, spare.total_cores
        return True


def make_room(need: Need, free: Free, holdings: Iterable[Holding]) -> list[Holding] | None:
    """The first holdings whose end would let a job fit, less those that make no difference.

    On success `free` becomes what would be left once they had ended and the job had started.
    Otherwise the answer is None, and `free` is of no more use.
    """
    ended = []
    remaining = iter(holdings)
    while (claim := first_fit(need, free)) is None:
        if (holding := next(remaining, None)) is None:
            return None
        free.give(holding.claim)
        ended.append(holding)
    free.take(claim)
    needed = []
    for holding in reversed(ended):
        if free.covers(holding.claim):
            free.take(holding.claim)
        else:
            needed.append(holding)
    return needed[::-1]


def _take_from_spare(reservation: _Reservation, claim: Claim) -> None:
    reservation.spare_cores -= claim.cores
    if reservation.spare is not None:
        reservation.spare.take(claim)


def _narrow(free: Free, reservations: Iterable[_Reservation]) -> Free:
    """The part of `free` that stays free through the start of each reservation."""
    window = free.copy()
    for reservation in reservations:
        if reservation.spare is not None:
            window.take(window.excess_over(reservation.spare, reservation.claim))
    return window
