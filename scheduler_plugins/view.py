"""What a scheduler sees and does during a pass. Nothing here lets it overdraw the ledger."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import chain, islice, repeat
from math import inf
from typing import Any, cast

from nestor.resources.allocation import CORE, GPU, IO, MEMORY, whole_gpus
from nestor.resources.bitsets import EVERYTHING
from nestor.resources.draft import Draft, first_fit, has_totals
from nestor.resources.free import Claim, Free
from nestor.resources.graph import ResourceGraph
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need
from nestor.resources.timeline import Place, Timeline
from nestor.resources.usage import free_totals
from nestor.scheduler_plugins.engine.plugin_set import FAULTS, SHORTEST_RUN_SECONDS, PluginSet
from nestor.scheduler_plugins.jobs import Decision, Running, Waiting
from nestor.scheduler_plugins.listing import Key, Listing
from nestor.scheduler_plugins.placements.pack import Pack
from nestor.scheduler_plugins.queue import JobQueue, Lane, in_order


class ProposalError(Exception):
    """A plugin asked for something that cannot be done."""


class View:
    """The queue and the resources at the time `now`.

    Jobs that could not start even on an idle machine, or not end before the instance does, are
    left out of every listing, so that they block nobody.
    """

    def __init__(self, ledger: Ledger, queue: JobQueue, plugins: PluginSet) -> None:
        self.now = 0.0
        self.failures: Counter[str] = Counter()  # by node
        self._ledger = ledger
        self._queue = queue
        self._plugins = plugins
        self._unfit: Lane | None = None  # of the job that was last found not to fit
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
        return self._every_job(Listing(filter(self.admits, self._queue.lanes.values()), key), False)

    def candidates(self, *, by_demand: bool = False) -> Iterator[Waiting]:
        """Like `queue()`, but quickly passing over the jobs that want more than is free in all."""
        return self._in_order(True, by_demand)

    def first(self, count: int) -> list[Waiting]:
        """The first jobs in the queue with none skipped, an array once for each element."""
        lanes = islice((e[-1] for e in self._queue.order if self.admits(e[-1])), count)
        elements = chain.from_iterable(repeat(job, job.count) for job in in_order(lanes))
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
        return self._lane(job).need.cores

    def asks(self, job: Waiting) -> dict[str, float]:
        """What a job takes at least, by pool name."""
        need = self._lane(job).need
        memory = need.tasks * need.memory_per_task
        memory += (need.shape.nodes or 1) * need.shape.memory_per_node
        asks = {CORE: need.cores, GPU: whole_gpus(need.gpus), MEMORY: memory, IO: 0}
        for flow in need.flows:
            asks[flow.pool] = asks.get(flow.pool, 0) + flow.amount
        return {pool: amount for pool, amount in asks.items() if amount}

    def estimate(self, job: Waiting) -> float:
        """The predicted run time in seconds; infinite if it is unknown."""
        lane = job.lane or self._lane(job)
        if job.grows is not None:
            return max(job.grows.ends_at - self.now, SHORTEST_RUN_SECONDS)
        if lane.estimate is None:
            lane.estimate = self._plugins.estimate(job)
        return lane.estimate

    def fits(self, job: Waiting) -> bool:
        """Whether a job could start now without delaying any reservation."""
        lane = job.lane
        if lane is None or not self.admits(lane):
            return False
        if self.timeline.place_now(lane.need, self.estimate(job), first_fit) is None:
            self._unfit = lane
            return False
        return True

    def try_start(self, job: Waiting) -> bool:
        """Start a job, or one element of an array, if it fits; say whether it did."""
        if not self.may_start:
            raise ProposalError(f"it tried to start job {job.id} outside `schedule`")
        lane = job.lane
        if lane is None:
            return False
        need, timeline = lane.need, self.timeline
        if need.cores <= self._ledger.free.total_cores and self.admits(lane):
            duration = self.estimate(job)
            plain = type(self._plugins.placement) is Pack and not job.avoid and job.grows is None
            place: Place = first_fit if plain else partial(self._place, job)
            claim = timeline.place_now(need, duration, place)
            if claim is not None:
                run = Running(job, self.now)
                self._ledger.open(run, claim, need, self.now + duration)
                timeline.note_start(claim, run.ends_at)
                lane.estimate = None  # the predictor may know better by the lane's next turn
                self._queue.recount(lane, job, job.count - 1)
                self.decisions.append(run)
                return True
        self._unfit = lane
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
        return self.timeline.reserve(self._lane(job).need, self.estimate(job), slack=slack)

    def wake_at(self, time: float) -> None:
        """Ask for a pass at this time even if nothing changes. Each pass has to ask anew."""
        if time > self.now and (self.wake_time is None or time < self.wake_time):
            self.wake_time = time

    def admits(self, lane: Lane) -> bool:
        return lane.need.possible and lane.time_limit <= self.time_left

    def _lane(self, job: Waiting) -> Lane:
        if job.lane is None:
            raise ProposalError(f"job {job.id} is not waiting")
        return job.lane

    def _in_order(self, only_candidates: bool, by_demand: bool) -> Iterator[Waiting]:
        queue, free, timeline = self._queue, self._ledger.free, self.timeline
        order, position = queue.order, 0
        while position < len(order):
            entry = order[position]
            lane = entry[4]
            position += 1
            if only_candidates and (
                lane.need.cores > free.total_cores
                or (lane.need.chokes and not has_totals(lane.need, free))
            ):
                continue
            if lane.need.possible and lane.time_limit <= self.time_left:
                changes, self._unfit = queue.changes, None
                yield lane.first
                if only_candidates and (timeline.closed or not free.total_cores):
                    return
                if queue.changes != changes:
                    position = bisect_left(order, entry)
                elif not by_demand and self._unfit is not lane and lane.has_several:
                    # The scheduler passed over a job that it did not try. It may want the next.
                    lanes = filter(self.admits, (each[4] for each in order[position - 1 :]))
                    yield from self._every_job(Listing(lanes, None), only_candidates, lane.first)
                    return

    def _every_job(
        self, listing: Listing, only_candidates: bool, passed: Waiting | None = None
    ) -> Iterator[Waiting]:
        free, timeline = self._ledger.free, self.timeline
        for lane, job in listing:
            if only_candidates and (
                lane.need.cores > free.total_cores
                or (lane.need.chokes and not has_totals(lane.need, free))
            ):
                listing.hide(lane)
            elif job is not passed:
                self._unfit = None
                yield job
                if only_candidates and (timeline.closed or not free.total_cores):
                    return
                if self._unfit is lane:
                    listing.hide(lane)

    def _by_key(self, key: Key) -> Iterator[Waiting]:
        def rank(lane: Lane) -> tuple[Any, ...]:
            return lane.entry[0], key(lane.first), *lane.entry[1:]

        queue = self._queue
        heap = [rank(lane) for lane in queue.lanes.values() if self.admits(lane)]
        heapify(heap)
        while heap:
            lane = heappop(heap)[-1]
            if lane.first.lane is lane:
                changes = queue.changes
                yield lane.first
                if queue.changes != changes and lane.first.lane is lane:
                    heappush(heap, rank(lane))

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
        self._plugins.placement.place(draft, job, self)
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
