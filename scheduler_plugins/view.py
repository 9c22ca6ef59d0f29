"""What a scheduler sees and does during a pass. Nothing here lets it overdraw the ledger."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import chain, islice, repeat
from math import inf
from typing import Any, Protocol, cast

from nestor.resources.allocation import CORE, GPU, IO, MEMORY, whole_gpus
from nestor.resources.bitsets import EVERYTHING
from nestor.resources.draft import Draft, first_fit, has_totals
from nestor.resources.free import Claim, Free
from nestor.resources.graph import ResourceGraph
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need
from nestor.resources.timeline import Place, Timeline
from nestor.resources.usage import free_totals
from nestor.scheduler_plugins.jobs import Decision, DemandClass, Running, Waiting
from nestor.scheduler_plugins.listing import Key, Listing
from nestor.scheduler_plugins.queue import JobQueue, in_order

FAULTS = (Exception, SystemExit)  # what a plugin may raise without taking the instance down
SHORTEST_RUN_SECONDS = 0.001  # so that every run ends after it starts


class ProposalError(Exception):
    """A plugin asked for something that cannot be done."""


class Plugins(Protocol):
    """What the view needs of the plugins in use."""

    packs: bool  # the placement is the default one, which needs no draft

    def estimate(self, job: Waiting) -> float: ...

    def place(self, draft: Draft, job: Waiting, view: "View") -> None: ...

    def fall_back(self, kind: str, error: BaseException) -> None: ...


class View:
    """The queue and the resources at the time `now`.

    Jobs that could not start even on an idle machine, or not end before the instance does, are
    left out of every listing, so that they block nobody.
    """

    def __init__(self, ledger: Ledger, queue: JobQueue, plugins: Plugins) -> None:
        self.now = 0.0
        self.failures: Counter[str] = Counter()  # by node
        self._ledger = ledger
        self._queue = queue
        self._plugins = plugins
        self._unfit: DemandClass | None = None  # of the job that was last found not to fit
        # The rest is shared with the dispatcher, and is no part of the plugin interface.
        self.timeline = Timeline(ledger)
        self.time_left = inf
        self.decisions: list[Decision] = []
        self.may_start = False  # only a scheduler may, and only during a pass
        self.first_refused: Waiting | None = None
        self.wake_time: float | None = None

    def queue(self, key: Key | None = None, *, by_demand: bool = False) -> Iterator[Waiting]:
        """The waiting jobs by priority, then by `key` if given, then by arrival.

        An array comes again for as long as its elements are started. Once a job has been found not
        to fit, the later jobs of equal demand are left out, as they would not fit either.

        `by_demand` promises that the caller takes jobs of equal demand in order of arrival, and
        passes over all of them or none. Only the first of each demand is then looked at.
        """
        if key is None:
            return self._in_order(False, by_demand)
        if by_demand:
            return self._by_key(key)
        return self._every_job(
            Listing(filter(self.admits, self._queue.classes.values()), key), False
        )

    def candidates(self, *, by_demand: bool = False) -> Iterator[Waiting]:
        """Like `queue()`, but quickly passing over the jobs that want more than is free in all."""
        return self._in_order(True, by_demand)

    def first(self, count: int) -> list[Waiting]:
        """The first jobs in the queue with none skipped, an array once for each element."""
        classes = islice((e[-1] for e in self._queue.order if self.admits(e[-1])), count)
        elements = chain.from_iterable(repeat(job, job.count) for job in in_order(classes))
        return list(islice(elements, count))

    @property
    def running(self) -> Collection[Running]:
        """The running jobs, oldest first."""
        return cast("Collection[Running]", self._ledger.holdings.keys())

    @property
    def graph(self) -> ResourceGraph:
        return self._ledger.index.graph

    @property
    def free_cores(self) -> int:
        """How many cores some job could still be started on."""
        return 0 if self.timeline.closed else self._ledger.free.total_cores

    def totals(self) -> Mapping[str, float]:
        """What the instance has, by pool name."""
        return self._ledger.index.totals

    def free(self) -> dict[str, float]:
        """What is free, by pool name. This adds up every node, so it is not for every job."""
        return free_totals(self._ledger)

    def size(self, job: Waiting) -> int:
        """How many cores a job takes, at least."""
        return self._class_of(job).need.cores

    def asks(self, job: Waiting) -> dict[str, float]:
        """What a job takes at least, by pool name."""
        need = self._class_of(job).need
        memory = need.tasks * need.memory_per_task
        memory += (need.shape.nodes or 1) * need.shape.memory_per_node
        asks = {CORE: need.cores, GPU: whole_gpus(need.gpus), MEMORY: memory, IO: 0}
        for flow in need.flows:
            asks[flow.pool] = asks.get(flow.pool, 0) + flow.amount
        return {pool: amount for pool, amount in asks.items() if amount}

    def estimate(self, job: Waiting) -> float:
        """The predicted run time in seconds; infinite if it is unknown."""
        demand_class = job.demand_class or self._class_of(job)
        if job.grows is not None:
            return max(job.grows.ends_at - self.now, SHORTEST_RUN_SECONDS)
        if demand_class.estimate is None:
            demand_class.estimate = self._plugins.estimate(job)
        return demand_class.estimate

    def fits(self, job: Waiting) -> bool:
        """Whether a job could start now without delaying any reservation."""
        demand_class = job.demand_class
        if demand_class is None or not self.admits(demand_class):
            return False
        if self.timeline.place_now(demand_class.need, self.estimate(job), first_fit) is None:
            self._unfit = demand_class
            return False
        return True

    def try_start(self, job: Waiting) -> bool:
        """Start a job, or one element of an array, if it fits; say whether it did."""
        if not self.may_start:
            raise ProposalError(f"it tried to start job {job.id} outside `schedule`")
        demand_class = job.demand_class
        if demand_class is None:
            return False
        need, timeline = demand_class.need, self.timeline
        if need.cores <= self._ledger.free.total_cores and self.admits(demand_class):
            duration = self.estimate(job)
            plain = self._plugins.packs and not job.avoid and job.grows is None
            place: Place = first_fit if plain else partial(self._place, job)
            claim = timeline.place_now(need, duration, place)
            if claim is not None:
                run = Running(job, self.now)
                self._ledger.open(run, claim, need, self.now + duration)
                timeline.note_start(claim, run.ends_at)
                demand_class.estimate = None  # the predictor may know better next time
                self._queue.recount(demand_class, job, job.count - 1)
                self.decisions.append(run)
                return True
        self._unfit = demand_class
        if self.first_refused is None:
            self.first_refused = job
        return False

    def start(self, job: Waiting) -> None:
        """Start a job that is known to fit. If it does not, the scheduler is at fault."""
        if not self.try_start(job):
            raise ProposalError(f"it proposed to start job {job.id}, which does not fit")

    def start_in_order(self, jobs: Iterable[Waiting]) -> Waiting | None:
        """Start jobs until one does not fit, and return that one: the head."""
        for job in jobs:
            if not self.try_start(job):
                return job
        return None

    def reserve(self, job: Waiting, slack: float = 0) -> float | None:
        """Promise a job its earliest start for the rest of this pass, and return that time.

        Jobs that end within `slack` seconds after it may still go first. If time limits do not
        settle the start, the answer is None and the job keeps what it needs of what is free now.
        """
        return self.timeline.reserve(self._class_of(job).need, self.estimate(job), slack=slack)

    def wake_at(self, time: float) -> None:
        """Ask for a pass at this time even if nothing changes. Each pass has to ask anew."""
        if time > self.now and (self.wake_time is None or time < self.wake_time):
            self.wake_time = time

    def admits(self, demand_class: DemandClass) -> bool:
        return demand_class.need.possible and demand_class.time_limit <= self.time_left

    def _class_of(self, job: Waiting) -> DemandClass:
        if job.demand_class is None:
            raise ProposalError(f"job {job.id} is not waiting")
        return job.demand_class

    def _in_order(self, only_candidates: bool, by_demand: bool) -> Iterator[Waiting]:
        queue, free, timeline = self._queue, self._ledger.free, self.timeline
        order, position = queue.order, 0
        while position < len(order):
            entry = order[position]
            demand_class = entry[4]
            position += 1
            if only_candidates and (
                demand_class.need.cores > free.total_cores
                or (demand_class.need.bottlenecks and not has_totals(demand_class.need, free))
            ):
                continue
            if demand_class.need.possible and demand_class.time_limit <= self.time_left:
                changes, self._unfit = queue.changes, None
                yield demand_class.first
                if only_candidates and (timeline.closed or not free.total_cores):
                    return
                if queue.changes != changes:
                    position = bisect_left(order, entry)
                elif not by_demand and self._unfit is not demand_class and demand_class.has_several:
                    # The scheduler passed over a job that it did not try. It may want the next.
                    classes = filter(self.admits, (each[4] for each in order[position - 1 :]))
                    yield from self._every_job(
                        Listing(classes, None), only_candidates, demand_class.first
                    )
                    return

    def _every_job(
        self, listing: Listing, only_candidates: bool, passed: Waiting | None = None
    ) -> Iterator[Waiting]:
        free, timeline = self._ledger.free, self.timeline
        for demand_class, job in listing:
            if only_candidates and (
                demand_class.need.cores > free.total_cores
                or (demand_class.need.bottlenecks and not has_totals(demand_class.need, free))
            ):
                listing.hide(demand_class)
            elif job is not passed:
                self._unfit = None
                yield job
                if only_candidates and (timeline.closed or not free.total_cores):
                    return
                if self._unfit is demand_class:
                    listing.hide(demand_class)

    def _by_key(self, key: Key) -> Iterator[Waiting]:
        def rank(demand_class: DemandClass) -> tuple[Any, ...]:
            return demand_class.entry[0], key(demand_class.first), *demand_class.entry[1:]

        queue = self._queue
        heap = [
            rank(demand_class)
            for demand_class in queue.classes.values()
            if self.admits(demand_class)
        ]
        heapify(heap)
        while heap:
            demand_class = heappop(heap)[-1]
            if demand_class.first.demand_class is demand_class:
                changes = queue.changes
                yield demand_class.first
                if queue.changes != changes and demand_class.first.demand_class is demand_class:
                    heappush(heap, rank(demand_class))

    def _place(self, job: Waiting, need: Need, free: Free) -> Claim | None:
        prefer = EVERYTHING
        if job.grows is not None:
            prefer = self._ledger.node_set(job.grows.allocation.parts)
        elif job.avoid:
            prefer = ~self._ledger.node_set(job.avoid)
        packed = first_fit(need, free, prefer)
        if packed is None or len(free.cores) == 1:
            return packed
        self.may_start = False
        try:
            # A placement can run into a dead end, and must not make a job wait by that.
            return self._ask_placement(job, Draft(need, free, within=prefer)) or packed
        except FAULTS as error:
            self._plugins.fall_back("placement", error)
            return packed
        finally:
            self.may_start = True

    def _ask_placement(self, job: Waiting, draft: Draft) -> Claim | None:
        self._plugins.place(draft, job, self)
        draft.fill()
        draft.within = EVERYTHING
        draft.fill()
        if draft.remaining:
            return None
        claim = draft.claim()
        if sum(draft.tasks.values()) != draft.need.tasks:
            raise ProposalError(f"it did not place each task of job {job.id} once")
        if not draft.free.covers(claim, amounts=self._ledger.io_aware):
            raise ProposalError(f"it proposed more than is free for job {job.id}")
        return claim
