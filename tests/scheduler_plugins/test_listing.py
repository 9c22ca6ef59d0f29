"""The order in which a view lists jobs, for schedulers that tell jobs of equal demand apart."""

import random
from collections import Counter

import pytest

from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand, Scheduler, Waiting
from nestor.scheduler_plugins.schedulers.easy import Easy
from nestor.scheduler_plugins.schedulers.ordered import Edf, Fcfs, Sjf
from support.scheduling import Bench, flat


def bench_with(schedule, cores=4):
    mine = type("Mine", (Scheduler,), {"schedule": staticmethod(schedule)})
    return Bench(flat(cores=cores), scheduler=mine())


def started(bench):
    jobs = bench.schedule()
    assert not bench.dispatcher.faults
    return jobs


@pytest.mark.parametrize("seed", range(30))
def test_any_key_gives_the_order_of_a_plain_sort(seed):
    rng, keys = random.Random(seed), {}
    bench = bench_with(lambda view: view.start_in_order(view.queue(key=keys.get)), cores=40)
    for _ in range(25):
        asks = {"tasks": rng.randint(1, 2), "priority": rng.randint(0, 1)}
        keys[bench.submit(count=rng.randint(1, 3), **asks)] = rng.randint(0, 5)
    expected, free = [], 40
    for job in sorted(keys, key=lambda job: (-job.demand.priority, keys[job], job.id)):
        for _ in range(job.count):
            free -= job.demand.shape.tasks
            expected += [job] * (free >= 0)
    assert started(bench) == expected


@pytest.mark.parametrize(
    "listing",
    [
        lambda view: view.queue(),
        lambda view: view.candidates(),
        lambda view: view.queue(key=lambda job: job.demand.user),
    ],
)
def test_a_job_that_is_passed_over_hides_no_other(listing):
    def odd_ones_wait(view):
        for job in listing(view):
            if job.id % 2 == 0:
                view.try_start(job)

    bench = bench_with(odd_ones_wait, cores=6)
    jobs = [bench.submit(tasks=n, count=2) for n in (1, 1, 9, 9, 2, 2, 1, 1)]
    assert started(bench) == [jobs[1], jobs[1], jobs[5], jobs[5]]


def test_a_scheduler_may_sort_the_queue_itself():
    bench = bench_with(lambda view: view.start_in_order(sorted(view.queue(), key=lambda j: -j.id)))
    jobs = [bench.submit() for _ in range(6)]
    assert started(bench) == jobs[:1:-1]


@pytest.mark.parametrize("key", [None, lambda job: -job.id])
@pytest.mark.parametrize("attempt", ["fits", "try_start"])
def test_a_job_that_does_not_fit_hides_its_equals(key, attempt):
    seen = []

    def schedule(view):
        view.start(next(view.queue()))
        seen.extend(job for job in view.queue(key) if not getattr(view, attempt)(job))

    bench = bench_with(schedule)
    jobs = [bench.submit(tasks=3) for _ in range(5)]
    assert (started(bench), seen) == (jobs[:1], [jobs[-1 if key else 1]])


def test_a_promise_to_go_by_demand_spares_the_later_jobs():
    asked = []
    bench = bench_with(
        lambda view: list(view.queue(lambda j: asked.append(j) or 0, by_demand=True))
    )
    jobs = [bench.submit(user=user) for user in "aabb"]
    assert (started(bench), asked) == ([], jobs[::2])


@pytest.mark.parametrize(
    ("owner", "expected"),
    [(lambda job: job.demand.user, [1, 3, 1, 3, 2, 4]), (lambda job: job.id, [1, 2, 3, 4, 1, 2])],
    ids=["users take turns", "arrays take turns"],
)
def test_a_key_may_count_what_the_pass_has_started(owner, expected):
    def schedule(view):
        starts = Counter()
        for job in view.queue(key=lambda job: starts[owner(job)]):
            starts[owner(job)] += view.try_start(job)

    bench = bench_with(schedule, cores=6)
    for user in "aabb":
        bench.submit(user=user, count=2)
    assert [job.id for job in started(bench)] == expected


def test_a_job_that_was_started_out_of_turn_is_not_listed():
    def schedule(view):
        for job in view.queue(key=lambda job: -job.id):
            view.start(job)
            view.try_start(jobs[1])

    bench = bench_with(schedule)
    jobs = [bench.submit() for _ in range(3)]
    assert started(bench) == [jobs[2], jobs[1], jobs[0]]


@pytest.mark.parametrize("options", [{}, {"key": bool}, {"key": bool, "by_demand": True}])
def test_jobs_may_share_an_id(options):
    bench = bench_with(lambda view: view.start_in_order(list(view.queue(**options))), cores=9)
    jobs = [Waiting(id, Demand(Shape(tasks)), 0) for id, tasks in [(1, 2), (1, 1), (2, 2), (2, 1)]]
    for job in jobs:
        bench.seconds[job] = 1
        bench.dispatcher.offer(job, 1)
    assert started(bench) == jobs[: 2 if "by_demand" in options else 4]


def test_no_job_is_lined_up_under_an_order_that_did_not_promise_it():
    class Newest(Fcfs):
        def order(self, view):
            return view.queue(key=lambda job: -job.id)

    class Mixin:
        def schedule(self, view):
            view.start_in_order(view.queue(key=lambda job: -job.id))

    class Mixed(Mixin, Easy):
        pass

    class Promising(Newest):
        next_job = Fcfs.next_job

    def head(scheduler):
        bench = Bench(flat(), scheduler=scheduler())
        bench.submit(), bench.submit()
        return getattr(bench.dispatcher.head(), "id", None)

    assert list(map(head, [Newest, Mixed, Promising, Fcfs, Sjf, Edf])) == [None, None, 2, 1, 1, 1]
