from dataclasses import asdict
from random import Random

import pytest

from nestor.simulator import fairness
from support.scheduling import flat, tree
from support.traces import job, replay


def test_each_metric_of_a_schedule_small_enough_to_work_out():
    jobs = [job(1, 100, 40, tasks=4), job(2, 110, 5, deadline=135)]
    assert asdict(replay(flat(), jobs).metrics) == {
        "jobs": 2,
        "mean_wait": 15,
        "median_wait": 15,
        "p95_wait": 30,
        "max_wait": 30,
        "mean_response": 37.5,
        "max_response": 40,
        "mean_slowdown": (1 + 7) / 2,
        "mean_bounded_slowdown": (1 + 3.5) / 2,
        "makespan": 45,
        "utilization": 165 / 180,
        "utilization_by_pool": {"core": 165 / 180},
        "deadline_misses": 1,
        "weighted_completion_time": (4 * 40 + 45) / 5,
        "weighted_flow_time": (4 * 40 + 35) / 5,
        "weighted_tardiness": 10 / 5,
        "wait_deviation": 15,
        "wait_variation": 1,
        "unfair_share": 0,
        "blocked_share": 0,
        "efficiency": 1,
        "mean_hops": None,
    }


def test_every_pool_has_its_utilization():
    jobs = [job(1, 0, 10, gpus_per_task=0.5, pools=(("licence", 3),))]
    shares = replay(tree(1, 1, gpus=2, licence=4), jobs).metrics.utilization_by_pool
    assert shares == {"core": 0.25, "gpu": 0.25, "licence": 0.75}


def test_hops_count_the_links_between_switches():
    assert replay(tree(), [job(1, 0, 1, tasks=2, nodes=2)]).metrics.mean_hops == 0
    # Four of the six pairs are under different leaves.
    assert replay(tree(), [job(1, 0, 1, tasks=4, nodes=4)]).metrics.mean_hops == 4 * 2 / 6


@pytest.mark.parametrize(("seconds", "share"), [(50, 0), (150, 1 / 3)])
def test_being_passed_is_unfair_only_if_it_delays(seconds, share):
    jobs = [job(1, 0, 100, 500, tasks=3), job(2, 1, 10, 10, tasks=4), job(3, 2, seconds, 200)]
    assert replay(flat(), jobs).metrics.unfair_share == pytest.approx(share)


def test_a_sample_estimates_the_unfair_share(monkeypatch):
    random = Random(0)
    jobs = [
        job(at, 15 * at, random.randrange(1, 50), random.randrange(50, 99), tasks=1 + at % 4)
        for at in range(1500)
    ]
    assert replay(flat(), jobs, "fcfs").metrics.unfair_share == 0
    result = replay(flat(), jobs, "sjf")
    exact = result.metrics.unfair_share
    monkeypatch.setattr(fairness, "MOST_STEPS", 0)
    sampled = fairness.unfair_share(result.outcomes, {"core": 4})
    assert exact != sampled == pytest.approx(exact, abs=0.03)
