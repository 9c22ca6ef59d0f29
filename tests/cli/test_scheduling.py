"""Resources and plugins on a live instance."""

import os
import signal
import subprocess
from pathlib import Path

import networkx
import pytest

from nestor.api import connect

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TWO_SWITCHES = EXAMPLES / "machines" / "two-switches.toml"
SHOW_GPUS = ["sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"']


def test_tasks_at_any_depth_see_only_their_gpus(nestor):
    outer = {"CUDA_VISIBLE_DEVICES": "2,5"}
    nestor.start("--cores", 4, env=outer)
    assert nestor("run", *SHOW_GPUS, env=outer).stdout == "[]\n"
    assert nestor("run", "-g", 2, *SHOW_GPUS).stdout == "[2,5]\n"
    assert sorted(nestor("run", "-n", 2, "-g", 1, *SHOW_GPUS).stdout.split()) == ["[2]", "[5]"]
    assert len(set(nestor("run", "-n", 2, "-g", 0.5, *SHOW_GPUS).stdout.split())) == 1
    nested = nestor("alloc", "-g", 2, "nestor", "run", "-g", 2, *SHOW_GPUS)
    assert nested.stdout == "[2,5]\n"


def test_shared_limits_need_no_file_and_status_shows_who_waits(nestor, gate, wait_until):
    uri = nestor.start("--cores", 4, "--resource", "licence=3", "--io", "1GB/s")
    nestor.submit("-r", "licence=2", "--io", "600MB/s", "-t", "1h", *gate.command)
    with connect(uri) as client:
        licensed = client.submit(["true"], resources={"licence": 2}, time_limit="1h")
        hungry = client.submit(["true"], io="600MB/s", time_limit="1h")
        assert "licence" in licensed.status().reason and "400MB" in hungry.status().reason
        array = client.submit(gate.command, array=1_000_000, time_limit="1m")
        wait_until(lambda: array.status().counts["running"] == 3)
    shown = nestor("status").stdout
    assert "expected" in shown and "999,997 pending" in shown
    first, waiting = nestor.json("status", 1, licensed)
    assert waiting["expected_start"] == pytest.approx(first["started_at"] + 3600, abs=60)


def test_a_full_edge_is_named(nestor, gate, wait_until):
    client = connect(nestor.start("--machine", TWO_SWITCHES, "--emulate"))
    jobs = [client.submit(gate.command, io=f"{rate}MB/s") for rate in (64, 128, 192, 192)]
    wait_until(lambda: len(client.status(*jobs[:3], state="running")) == 3)
    assert "switch" in jobs[3].status().reason
    rows = [line.split() for line in nestor("resources").stdout.splitlines()]
    assert ["core", "3", "1", "4"] in rows
    assert ["io", "384MB/s", "128MB/s", "512MB/s"] in rows
    assert any(row[1:] == ["pfs", "192MB/s", "256MB/s"] for row in rows)
    assert "digraph" in nestor("resources", "--format", "dot").stdout
    graph = networkx.parse_graphml(nestor("resources", "--format", "graphml").stdout)
    assert graph.has_edge("switch0", "pfs")
    gate.open()
    assert [job.state for job in client.wait(*jobs)] == ["completed"] * 4
    client.close()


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


def test_a_drained_node_is_shown_and_starts_nothing(nestor, client):
    (node,) = client.info()["nodes"]
    nestor("drain", node, "--reason", "bad fan")
    waiting = client.submit(["true"])
    assert "drained" in waiting.status().reason
    assert "bad fan" in nestor("info").stdout
    usage = nestor("resources").stdout
    assert "drained" in usage
    assert usage.splitlines()[1].split() == ["core", "0", "0", "4"]
    assert "elsewhere" in nestor.refusal("drain", "elsewhere")
    nestor("undrain", node)
    assert waiting.wait().state == "completed"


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
