import pytest

from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand, Predictor, Waiting
from nestor.scheduler_plugins.predictors import Knn, Recent
from support.scheduling import Bench, flat


def job(tasks=1, user="ann", program="a"):
    return Waiting(1, Demand(Shape(tasks), 1000, user=user, program=program), 0)


def test_recent_averages_the_last_two_runs_of_the_user():
    recent = Recent()
    for seconds in 100, 10, 20:
        recent.learn(job(), seconds)
    assert (recent.predict(job(program="b")), recent.predict(job(user="bob"))) == (15, None)


def test_knn_weighs_the_nearest_runs_and_forgets_old_ones():
    knn = Knn(neighbours=2, history=3)
    for tasks, seconds in (1, 10), (3, 40), (100, 900):
        knn.learn(job(tasks), seconds)
    assert knn.predict(job(1)) == pytest.approx((10 + 40 / 2) / 1.5)
    assert knn.predict(job(program="b")) is None
    for _ in range(3):
        knn.learn(job(user="bob"), 1)
    assert knn.predict(job(1)) is None


def test_an_outlived_prediction_is_corrected_upward_as_far_as_the_limit():
    bench = Bench(flat(cores=1), predictor="recent")
    bench.submit(100, seconds=10)
    bench.run_until()
    bench.start(100)
    waiting = bench.submit()
    expected = [bench.dispatcher.explain(waiting, now).expected_start for now in (15, 40, 80)]
    assert expected == [20, 70, 110]


def test_a_run_that_was_cut_short_teaches_nothing():
    bench = Bench(flat(), predictor="recent")
    bench.end(bench.start(100), finished=False)
    assert bench.start(100).ends_at == 100


def test_a_predictor_may_tell_equal_jobs_apart():
    class Exact(Predictor):
        per_job = True

        def predict(self, job):
            return bench.seconds[job]

    bench = Bench(flat(cores=2))
    bench.start(50)
    bench.submit(100, tasks=2)
    bench.submit(100, seconds=90)
    quick = bench.submit(100, seconds=10)
    assert bench.schedule() == []
    bench.dispatcher.set_plugins(predictor=Exact())
    assert bench.schedule() == [quick]
