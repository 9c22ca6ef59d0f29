import pytest

from support.data import REPOSITORY
from support.traces import EXAMPLE, EXAMPLE_MACHINE, swf_line


@pytest.fixture
def trace(tmp_path):
    jobs = [(1, 0, 100, 3, 100), (2, 1, 10, 4, 10), (3, 2, 50, 1, 50), (4, 3, -1, 1, 50)]
    path = tmp_path / "log.swf"
    path.write_text("; MaxProcs: 4\n" + "".join(swf_line(*job) for job in jobs))
    return path


def test_json_has_an_entry_for_each_scheduler(nestor, trace):
    mine = f"{REPOSITORY}/examples/plugins/fair_share.py:FairShare"
    results = nestor.json("simulate", trace, "--scheduler", "fcfs", "--scheduler", mine)
    assert [(each["scheduler"], each["mean_wait"]) for each in results] == [
        ("fcfs", 69),
        (mine, 33),
    ]
    assert results[0]["skipped"] == {"no run time": 1}
    promised = {"jobs", "max_wait", "mean_bounded_slowdown", "makespan", "utilization"}
    assert promised < results[0].keys()


def test_the_table_goes_to_stdout_and_remarks_to_stderr(nestor, trace):
    result = nestor("simulate", trace, "--predictor", "limit", "--predictor", "exact")
    header, jobs, wait, *_ = (line.split() for line in result.stdout.splitlines())
    assert header == ["easy", "limit", "easy", "exact"]
    assert (jobs, wait) == (["Jobs", "3", "3"], ["Mean", "wait", "33s", "33s"])
    assert result.stderr == "nestor: skipped 1 job: no run time (line 5)\n"


def test_the_example_gives_a_page_and_a_csv(nestor):
    options = "--io-mode", "ignorant", "--html", "out.html", "--csv", "out.csv"
    result = nestor("simulate", EXAMPLE, "--machine", EXAMPLE_MACHINE, *options)
    assert "Blocked on I/O" in result.stdout and not result.stderr
    assert "Simulation of io-mix.json" in (nestor.cwd / "out.html").read_text()
    assert len((nestor.cwd / "out.csv").read_text().splitlines()) == 301


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheduler", "easy", "--scheduler", "esay"], "there is no scheduler 'esay'"),
        (["--resource", "bb"], "write NAME=AMOUNT"),
        (["--html", "nowhere/out.html"], "there is no folder nowhere"),
        (["--csv", "log.swf"], "would be overwritten"),
    ],
)
def test_mistakes_are_refused_before_any_run(nestor, trace, options, message):
    assert message in nestor.refusal("simulate", trace, *options)
