"""Real logs, if they are here. benchmarks/simulation.py runs the longer ones."""

import pytest

from nestor.simulator import read_trace, simulate
from support.data import data_file


def log(name):
    return read_trace(data_file(f"traces/{name}.swf.gz"))


def waits(trace, *args, **options):
    return [outcome.wait for outcome in simulate(trace, *args, **options).outcomes]


def test_easy_with_exact_run_times_gives_the_published_wait_on_kth():
    each = waits(log("KTH-SP2-sc15"), predictor="exact")
    assert sum(each) / len(each) == pytest.approx(6328, abs=1)


def test_adaptive_beats_easy_on_supernode_and_starves_nobody():
    trace = log("HCMUT-SuperNodeXP-2017-batsim")
    easy, adaptive = waits(trace), waits(trace, "adaptive")
    assert sum(easy) / len(easy) == pytest.approx(160_158, rel=0.03)
    assert sum(adaptive) < sum(easy) and max(adaptive) < 1.5 * max(easy)


@pytest.mark.parametrize(
    ("name", "jobs", "skipped"),
    [
        ("HCMUT-SuperNodeXP-2017-1.0", 15_886, {}),
        ("HPC2N-2002-head", 3145, {"no run time": 25}),
        ("KTH-SP2-1996-2.1-cln", 28_475, {"no size": 1}),
        ("NASA-iPSC-1993-3.1-cln", 18_239, {}),
        ("lublin_256", 10_000, {}),
    ],
)
def test_raw_logs_load_as_they_are(name, jobs, skipped):
    trace = log(name)
    assert (len(trace.jobs), trace.skipped.counts()) == (jobs, skipped)


def test_a_burst_buffer_trace_uses_the_buffer():
    path = data_file("burst-buffer/KTH-io-aware-part-00.json.gz")
    metrics = simulate(read_trace(path, resources={"bb": "480GB"})).metrics
    assert metrics.jobs == 1766 and 0 < metrics.utilization_by_pool["bb"] < 1
