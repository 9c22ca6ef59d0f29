"""Resources and plugins on a live instance."""

import os
import signal
import subprocess
from pathlib import Path

import networkx
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TWO_SWITCHES = EXAMPLES / "machines" / "two-switches.toml"
SHOW_GPUS = ["sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"']


def start_with_gpus(nestor):
    nestor.start("--cores", 4, env={"CUDA_VISIBLE_DEVICES": "2,5"})


def test_tasks_at_any_depth_see_only_their_gpus(nestor):
    start_with_gpus(nestor)
    outer = {"CUDA_VISIBLE_DEVICES": "2,5"}
    assert nestor("run", *SHOW_GPUS, env=outer).stdout == "[]\n"
    assert nestor("run", "-g", 2, *SHOW_GPUS).stdout == "[2,5]\n"
    assert sorted(nestor("run", "-n", 2, "-g", 1, *SHOW_GPUS).stdout.split()) == ["[2]", "[5]"]
    assert len(set(nestor("run", "-n", 2, "-g", 0.5, *SHOW_GPUS).stdout.split())) == 1
    nested = nestor("alloc", "-g", 2, "nestor", "run", "-g", 2, *SHOW_GPUS)
    assert nested.stdout == "[2,5]\n"


def test_cpu_jobs_run_while_an_urgent_gpu_job_waits(nestor, gate):
    start_with_gpus(nestor)
    nestor.await_state(nestor.submit("-g", 2, *gate.command), "running")
    urgent = nestor.submit("-g", 1, "--priority", 9, "true")
    nestor("run", "-n", 2, "true")
    assert "GPU" in nestor.job(urgent)["reason"]
    gate.open()
    nestor("wait", "--all")


@pytest.mark.parametrize(
    ("limit", "need", "cause"),
    [("--resource licence=3", "-r licence=2", "licence"), ("--io 1GB/s", "--io 600MB/s", "400MB")],
)
def test_a_shared_limit_needs_no_file(nestor, gate, limit, need, cause):
    nestor.start("--cores", 4, *limit.split())
    first, second = (nestor.submit(*need.split(), "-t", "1h", *gate.command) for _ in range(2))
    started_at = nestor.await_state(first, "running")["started_at"]
    waiting = nestor.job(second)
    assert (waiting["state"], cause in waiting["reason"]) == ("pending", True)
    assert waiting["expected_start"] == pytest.approx(started_at + 3600, abs=60)
    assert "expected" in nestor("status").stdout
    gate.open()
    nestor("wait", "--all")
    usage = nestor.json("resources")
    assert usage["free"] == usage["total"]


def test_a_full_edge_is_named(nestor, gate):
    nestor.start("--machine", TWO_SWITCHES, "--emulate")
    jobs = [nestor.submit("--io", f"{rate}MB/s", *gate.command) for rate in (64, 128, 192, 192)]
    for job in jobs[:3]:
        nestor.await_state(job, "running")
    assert "switch" in nestor.job(jobs[3])["reason"]
    rows = [line.split() for line in nestor("resources").stdout.splitlines()]
    assert ["core", "3", "1", "4"] in rows
    assert ["io", "384MB/s", "128MB/s", "512MB/s"] in rows
    assert any(row[1:] == ["pfs", "192MB/s", "256MB/s"] for row in rows)
    assert "digraph" in nestor("resources", "--format", "dot").stdout
    graph = networkx.parse_graphml(nestor("resources", "--format", "graphml").stdout)
    assert graph.has_edge("switch0", "pfs")
    gate.open()
    nestor("wait", "--all")


def test_an_array_counts_its_reasons(nestor, gate, wait_until):
    nestor.start("--cores", 2)
    array = nestor.submit("--array", "1-1000000", *gate.command)
    wait_until(lambda: nestor.job(array)["counts"]["running"] == 2)
    assert sum(nestor.job(array)["reasons"].values()) == 999_998
    assert "999,998 pending" in nestor("status").stdout


def test_concurrent_tasks_get_disjoint_cpus_of_the_mask(nestor):
    mask = set(sorted(os.sched_getaffinity(0))[-2:])
    show = "import os; print(*os.sched_getaffinity(0))"
    for offered in mask, {max(mask)}:
        start = ["taskset", "-c", ",".join(map(str, offered)), "nestor", "start", "sh", "-c"]
        cores = "$(nestor resources | awk '$1 == \"core\" { print $4 }')"
        run = f"nestor run -n {cores} python -c '{show}'"
        result = subprocess.run([*start, run], cwd=nestor.cwd, capture_output=True, check=True)
        used = list(map(int, result.stdout.split()))
        assert used and len(used) == len(set(used)) and set(used) <= offered


def test_a_drained_node_finishes_its_jobs_and_starts_none(nestor, gate):
    nestor.start("--cores", 2)
    (node,) = nestor.json("resources")["nodes"]
    running = nestor.submit(*gate.command)
    nestor.await_state(running, "running")
    nestor("drain", node, "--reason", "bad fan")
    waiting = nestor.submit("true")
    gate.open()
    nestor("wait", running)
    assert "drained" in nestor.job(waiting)["reason"]
    assert "bad fan" in nestor("info").stdout
    usage = nestor("resources").stdout
    assert "drained" in usage
    assert usage.splitlines()[1].split() == ["core", "0", "0", "2"]
    assert "elsewhere" in nestor.refusal("drain", "elsewhere")
    nestor("undrain", node)
    nestor("wait", waiting)


def test_a_swap_keeps_the_jobs_and_survives_restarts(nestor, gate):
    nestor.start("--cores", 1)
    nestor.await_state(nestor.submit(*gate.command), "running")
    nestor.submit("true")
    (nestor.cwd / "mine.py").write_text((EXAMPLES / "plugins" / "fair_share.py").read_text())
    assert "easy" in nestor.refusal("scheduler", "set", "nonesuch")
    chosen = nestor.json("scheduler", "set", "mine.py:FairShare", "--placement", "spread")
    assert (chosen["scheduler"], chosen["placement"]) == (
        f"{nestor.cwd}/mine.py:FairShare",
        "spread",
    )
    gate.open()
    assert [job["attempts"] for job in nestor.json("wait")] == [1, 1]
    os.kill(nestor.json("info")["pid"], signal.SIGKILL)
    assert nestor.json("scheduler", "get") == chosen
    nestor("stop")
    nestor.resume()
    assert nestor.json("scheduler", "get") == chosen


def test_plugins_are_listed_without_an_instance(nestor):
    assert "conservative" in nestor("scheduler", "list").stdout
    assert set(nestor.json("scheduler", "list")) == {"scheduler", "placement", "predictor"}


def test_a_faulty_plugin_is_reported_and_harms_no_job(nestor):
    (nestor.cwd / "faulty.py").write_text(
        "from nestor.scheduler_plugins import Scheduler\n"
        "class Faulty(Scheduler):\n"
        "    def schedule(self, *arguments):\n"
        "        raise ValueError('off by one')\n"
    )
    nestor.start("--scheduler", "faulty.py:Faulty")
    assert nestor("run", "echo", "fine").stdout == "fine\n"
    assert "off by one" in nestor("events").stdout
    assert "Faulty" not in nestor.json("scheduler", "get")["scheduler"]
