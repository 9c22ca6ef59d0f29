from collections import Counter
from random import Random

import pytest

from nestor.protocol.errors import RefusedError
from nestor.scheduler_plugins import Scheduler
from nestor.scheduler_plugins.registry import BUILT_IN
from nestor.simulator import After
from support.scheduling import flat
from support.traces import job, replay, starts

BACKFILL = [job(1, 0, 100, 100, tasks=3), job(2, 1, 10, 10, tasks=4), job(3, 2, 50, 200)]


def test_only_true_run_times_let_an_overestimated_job_backfill():
    assert starts(replay(flat(), BACKFILL)) == [0, 100, 110]
    assert starts(replay(flat(), BACKFILL, predictor="exact")) == [0, 100, 2]


def test_all_events_of_an_instant_come_before_its_pass():
    jobs = [job(1, 0, 10, 10, tasks=4), job(2, 1, 9, 9, tasks=4), job(3, 10, 1, 1, tasks=4)]
    assert starts(replay(flat(), jobs, "sjf")) == [0, 11, 10]


def test_jobs_that_take_no_time_free_their_cores_at_once():
    result = replay(flat(), [job(number, 5, 0, tasks=4) for number in range(3)])
    assert starts(result) == [5, 5, 5]
    assert (result.metrics.makespan, result.metrics.mean_slowdown) == (0, None)


def test_dependencies_and_begin_times_are_not_counted_as_waiting():
    jobs = [
        job("1_1", 0, 10, array="1"),
        job("1_2", 0, 30, array="1", begin=5),
        job(2, 0, 1, after=(After("1"),)),
        job(3, 0, 1, after=(After("1_1"),)),
        job(4, 0, 1, after=(After("1", started=True),)),
        job(5, 0, 1, after=(After("2"), After("3"), After("left out"))),
        job(6, 50, 1, after=(After("2"),)),
    ]
    result = replay(flat(), jobs)
    assert starts(result) == [0, 5, 35, 10, 0, 36, 50]
    assert result.metrics.max_wait == 0


def test_an_array_keeps_to_its_most_running():
    jobs = [job(f"1_{index}", 0, 10, array="1") for index in range(5)]
    assert starts(replay(flat(), jobs, max_running={"1": 2})) == [0, 0, 10, 10, 20]


def test_a_preempted_job_runs_again_from_its_start():
    jobs = [job(1, 0, 100, tasks=4, preemptible=True), job(2, 10, 5, priority=1)]
    result = replay(flat(), jobs)
    assert [(each.started_at, each.ended_at) for each in result.outcomes] == [(15, 115), (10, 15)]
    assert result.preemptions == 1


def test_a_scheduler_is_woken_when_it_asks():
    class Hourly(Scheduler):
        def schedule(self, view):
            if view.now % 3600:
                view.wake_at(view.now + 3600 - view.now % 3600)
            else:
                view.start_in_order(view.queue())

    assert starts(replay(flat(), [job(1, 5, 1), job(2, 4000, 1)], Hourly())) == [3600, 7200]


def test_a_faulty_plugin_is_refused_and_not_quietly_replaced():
    class Broken(Scheduler):
        def schedule(self, view):
            raise KeyError("oops")

    class Idle(Scheduler):
        def schedule(self, view):
            pass

    with pytest.raises(RefusedError, match=r"broken failed at .*oops.*; correct the plugin$"):
        replay(flat(), BACKFILL, Broken())
    with pytest.raises(RefusedError, match="idle left job '1' waiting on an idle machine"):
        replay(flat(), BACKFILL, Idle())


def test_a_cycle_of_dependencies_is_refused():
    with pytest.raises(RefusedError, match="2 jobs wait for one another"):
        replay(flat(), [job(1, 0, 1, after=(After("2"),)), job(2, 0, 1, after=(After("1"),))])


def test_progress_counts_the_jobs_that_have_ended():
    seen = []
    replay(flat(), [job(number, 0, 1) for number in range(250)], progress=seen.append)
    assert seen == [100, 200]


@pytest.mark.parametrize("predictor", ["limit", "knn", "exact"])
@pytest.mark.parametrize("scheduler", BUILT_IN["scheduler"])
def test_every_job_runs_once_in_full_and_no_core_twice(scheduler, predictor):
    random = Random(0)
    jobs = [
        job(at, 8 * at, random.randrange(60), random.choice([None, 60, 200]), tasks=size)
        for at, size in enumerate(random.choices([1, 2, 3, 8], k=40))
    ]
    result = replay(flat(2), jobs, scheduler, predictor=predictor)
    changes = Counter()
    for entry, outcome in zip(jobs, result.outcomes, strict=True):
        assert entry.submitted_at <= outcome.started_at == outcome.ended_at - entry.run_seconds
        changes[outcome.started_at] += outcome.cores
        changes[outcome.ended_at] -= outcome.cores
    assert max(sum(n for at, n in changes.items() if at <= time) for time in changes) == 8
