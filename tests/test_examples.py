"""The examples, run as examples/README.md says, against results that are known otherwise."""

import csv
import json
import math
import re
import subprocess
import sys
from array import array
from pathlib import Path

import pytest

from nestor.api import connect
from support.cluster import EXAMPLES, require
from support.waiting import PATIENCE_SECONDS


def python(*words, cwd):
    result = subprocess.run(
        [sys.executable, *words],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


def numbers(table):
    return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(table)]


def test_the_readme_links_to_every_example():
    links = re.findall(r"\]\(([^)#]+)", (EXAMPLES / "README.md").read_text())
    assert all((EXAMPLES / link).exists() for link in links)
    files = {path for path in EXAMPLES.rglob("*.*") if path.is_file() and path.suffix != ".pyc"}
    assert files - {EXAMPLES / link for link in links} == {EXAMPLES / "README.md"}


def test_the_sweep_finds_the_resonance_curve(nestor):
    nestor("start", "--", EXAMPLES / "sweep" / "sweep.sh")
    asked = numbers((EXAMPLES / "sweep" / "parameters.csv").read_text().splitlines())
    found = numbers((nestor.cwd / "resonance.csv").read_text().splitlines())
    for parameters, row in zip(asked, found, strict=True):
        damping, frequency = parameters.values()
        exact = 1 / math.hypot(1 - frequency**2, damping * frequency)
        assert row == parameters | {"amplitude": pytest.approx(exact, rel=0.01)}


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_the_mpi_ensemble_finds_the_volumes_of_balls(nestor, library):
    require(f"mpicc.{library}")
    env = dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"], "1")
    env["MPICC"] = f"mpicc.{library}"
    result = nestor("start", "--cores", 10, "--", EXAMPLES / "mpi" / "ensemble.sh", env=env)
    rows = numbers(result.stdout.splitlines())
    assert [(row["dimension"], row["ranks"]) for row in rows] == [(n, 2) for n in range(2, 7)]
    for row in rows:
        half = row["dimension"] / 2
        assert abs(row["volume"] - math.pi**half / math.gamma(half + 1)) < 3 * row["error"] < 0.06


def test_the_adaptive_search_finds_the_known_minimum(tmp_path, monkeypatch):
    assert python(EXAMPLES / "adaptive_search.py", cwd=tmp_path).endswith("energy: -9.10385\n")
    monkeypatch.chdir(tmp_path)
    with connect() as client:
        assert client.kvs.get("best")["energy"] == pytest.approx(-9.103852, abs=1e-5)
        assert [job.state for job in client.status(all=True)] == ["completed"]


def test_cores_pass_from_one_elastic_child_to_the_other(tmp_path):
    result, *changes = python(EXAMPLES / "elastic.py", cwd=tmp_path).splitlines()
    assert result == "216,816 primes below 3,000,000"
    changes = [change.partition(" by ")[0] for change in changes]
    assert changes[0] == "the survey has grown"
    assert "the follow-up has grown" in changes[changes.index("the survey has shrunk") :]


def peak_rate(folder, limit):
    """The most bytes a second of the jobs that wrote at one time, by their own clocks and files."""
    folder.mkdir()
    _, *lines = python(EXAMPLES / "io_limited.py", limit, cwd=folder).splitlines()
    writers = []
    for line, path in zip(lines, sorted(folder.glob("trajectories/*")), strict=True):
        _, declared, began, ended, mean_square = map(float, line.split())
        positions = array("d", path.read_bytes())
        last = positions[-len(positions) // 12 :]
        assert sum(x * x for x in last) / len(last) == pytest.approx(mean_square, abs=0.01)
        assert mean_square == pytest.approx(12, rel=0.4)  # a walk of 12 steps
        assert path.stat().st_size / (ended - began) <= declared * 1.01
        writers.append((began, ended, declared))
    return max(
        sum(rate for began, ended, rate in writers if began <= moment < ended)
        for moment, _, _ in writers
    )


def test_the_bandwidth_limit_holds_and_is_what_holds_the_jobs_back(tmp_path):
    assert peak_rate(tmp_path / "limited", "1MB/s") <= 1_000_000
    assert peak_rate(tmp_path / "free", "10MB/s") > 1_000_000


def test_the_bootstrap_brackets_the_half_life_and_is_not_computed_twice(tmp_path, monkeypatch):
    report = python(EXAMPLES / "bootstrap.py", cwd=tmp_path)
    estimate, low, high = map(float, re.findall(r"\d\.\d+", report))
    assert 4.7 < low < min(estimate, 5) <= max(estimate, 5) < high < 5.3
    assert python(EXAMPLES / "bootstrap.py", cwd=tmp_path) == report
    monkeypatch.chdir(tmp_path)
    with connect() as second_run:
        assert second_run.status(all=True) == []


def test_the_demo_verifies_its_archives(tmp_path):
    """On one package of the library, to be quick."""
    count = len(list(Path(json.__file__).parent.glob("*.py")))
    script = f"""
import sys; sys.path.insert(0, {str(EXAMPLES)!r})
import demo; demo.LIBRARY /= "json"; demo.main()"""
    assert f"Verified {count} archives" in python("-Bc", script, cwd=tmp_path)
