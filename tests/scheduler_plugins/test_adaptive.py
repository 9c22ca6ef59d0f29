from random import Random

import pytest

from nestor.protocol.errors import RefusedError
from support.scheduling import Bench, flat
from support.traces import job, replay, starts


def after_a_long_wait(*jobs):
    """The starts of jobs that come after someone has waited 3,000 s, so that patience is 1,000."""
    before = [job("a", -9000, 3000, 3000, tasks=4, user="x"), job("b", -9000, 1, 1, user="x")]
    return starts(replay(flat(), before + list(jobs), "adaptive"))[2:]


def whole(job_id, at, seconds, limit=None, **more):
    return job(job_id, at, seconds, limit or seconds, tasks=4, **{"user": str(job_id)} | more)


def test_until_someone_has_waited_it_keeps_the_order_of_arrival():
    jobs = [whole(1, 0, 100), whole(2, 0, 90), whole(3, 0, 50)]
    assert starts(replay(flat(), jobs, "adaptive")) == [0, 100, 190]


def test_less_work_goes_first_unless_a_job_is_overdue():
    assert after_a_long_wait(whole(1, 0, 900), whole(2, 1, 500), whole(3, 2, 50)) == [0, 950, 900]
    jobs = whole(1, 0, 1100), whole(2, 1, 500), whole(3, 200, 50)
    assert after_a_long_wait(*jobs) == [0, 1100, 1600]


@pytest.mark.parametrize(("blocked_for", "passes"), [(1500, True), (2500, False)])
def test_a_brief_job_passes_an_overdue_one_only_up_to_a_point(blocked_for, passes):
    jobs = whole(1, 0, blocked_for), whole(2, 1, 500), whole(3, 1400, 10)
    _, overdue, brief = after_a_long_wait(*jobs)
    assert (brief < overdue) == passes


def test_a_brief_job_never_passes_a_higher_priority():
    jobs = whole(1, 0, 100), whole(2, 1, 500, priority=1), whole(3, 2, 10)
    assert after_a_long_wait(*jobs) == [0, 100, 600]


@pytest.mark.parametrize("program", ["same", "another"])
def test_it_goes_by_what_a_user_ran_and_not_by_the_limit(program):
    earlier = whole(0, -100, 50, 900, user="modest", program="same")
    later = whole(3, 2, 50, 900, user="modest", program=program)
    assert after_a_long_wait(earlier, whole(1, 0, 100), whole(2, 1, 500), later)[2:] == [150, 100]


def test_an_endless_stream_of_brief_jobs_does_not_starve_a_wide_one():
    stream = [job(at, at, 7, 7) for at in range(0, 4000, 4)]
    jobs = sorted([whole("wide", 10, 100), *stream], key=lambda each: each.submitted_at)
    assert 2000 < after_a_long_wait(*jobs)[3] < 2020


def test_it_decides_alike_at_every_time_scale():
    def schedule(scale):
        random = Random(0)
        jobs = [
            job(n, n * 9 * scale, random.randrange(1, 60) * scale, 64 * scale, tasks=1 + n % 4)
            for n in range(200)
        ]
        return [start / scale for start in starts(replay(flat(), jobs, "adaptive"))]

    assert schedule(1) == schedule(1024)


def test_the_next_job_is_certain_only_if_all_are_alike():
    bench = Bench(flat(), scheduler="adaptive")
    first = bench.submit(count=10)
    assert bench.dispatcher.head(0) is first
    bench.submit(limit=5)
    assert bench.dispatcher.head(0) is None


def test_a_patience_that_would_never_run_out_is_refused():
    with pytest.raises(RefusedError, match="less than 1"):
        Bench(flat(), scheduler="adaptive:patience=1")
