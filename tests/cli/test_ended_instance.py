"""Changing an instance's jobs between two allocations."""

import socket

import pytest


@pytest.fixture
def ended(nestor):
    """Job 1 is an array of four that was cut off, 2 depends on it, and 3 is held."""
    nestor.start("--state-dir", "state", "--cores", 1, "--grace", "1s")

    def command(*words, **options):
        return nestor("--uri", "state", *words, **options)

    script = "echo $0 >> ran; [ -e go ] || sleep 600"
    command("submit", "--array", "1-4", "sh", "-c", script, "{index}")
    command("submit", "-d", 1, "--name", "next", "touch", "next")
    command("submit", "--hold", "touch", "held")
    command("stop")
    (nestor.cwd / "go").touch()
    (nestor.cwd / "ran").write_text("")
    return command


def states(nestor):
    return [each["state"] for each in nestor.json("status", "--all", "--uri", "state")]


def test_cancelled_elements_do_not_run_and_their_dependents_follow(nestor, ended):
    assert ended("cancel", "1_[1-2]", 3, "--json").stdout == '["1_[1-2]", "3"]\n'
    assert ended("cancel", "1_2", "--json").stdout == "[]\n"
    assert states(nestor) == ["pending", "pending", "cancelled"]
    nestor("resume", "state")
    assert sorted((nestor.cwd / "ran").read_text().split()) == ["3", "4"]
    assert states(nestor) == ["cancelled"] * 3
    ended("retry", 1, "--state", "cancelled")
    nestor("resume", "state")
    assert states(nestor) == ["completed", "completed", "cancelled"]


def test_hold_release_and_update_take_effect_at_the_next_resume(nestor, ended):
    assert ended("hold", "--name", "ne*", "--json").stdout == '["2"]\n'
    ended("release", 3)
    ended("update", 1, "-t", "2h")
    assert ended("cancel", "--state", "running", "--json").stdout == "[]\n"
    nestor("resume", "state", status=1)
    assert states(nestor) == ["completed", "pending", "completed"]
    assert nestor.json("status", 1, "--uri", "state")[0]["time_limit"] == 7200


def test_bad_requests_are_refused_as_by_a_leader(nestor, ended):
    refusals = {"cancel 9": "no job 9", "hold 1_1": "whole jobs", "update 1 -n 0": "tasks"}
    refusals |= {"signal TERM 1": "has ended", "run true": "has ended", "submit -d 9 true": "9"}
    for words, cause in refusals.items():
        assert cause in nestor.refusal("--uri", "state", *words.split())


def test_a_submit_waits_in_an_instance_that_is_named(nestor, ended):
    (nestor.cwd / "job.sh").write_text("#!/bin/sh\n#NESTOR -d 2\necho later\n")
    assert "has ended" in nestor.refusal("submit", "true", env={"NESTOR_URI": "state"})
    queued = ended("submit", "./job.sh")
    assert (queued.stdout, "the job waits" in queued.stderr) == ("4\n", True)
    ended("cancel", 3)
    nestor("resume", "state")
    assert ended("logs", 4).stdout == "later\n"


def test_no_hint_sends_a_clusters_jobs_to_the_login_node(nestor):
    allocation = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": socket.gethostname()}
    script = "nestor submit --begin +1h true; nestor stop"
    said = [nestor("start", "sh", "-c", script, env=allocation, status=75).stderr]
    said += [
        nestor("status").stdout,
        nestor("wait", status=75).stderr,
        nestor.refusal("run", "true"),
    ]
    assert all("in a new allocation, not on a login node" in each for each in said), said
    nestor("cancel", 1)
    assert "last ran in an allocation" in nestor("resume").stderr
