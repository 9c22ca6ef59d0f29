"""`nestor purge`, as users meet it. tests/api/test_purge.py has the details."""

import re

import pytest

SCRIPT = """
set -e
first=$(nestor submit sh -c 'echo first >> log')
nestor wait $first
nestor run sh -c 'echo second >> log'
nestor purge --all
[ -e again ] || exit 3
nestor submit --dependency afterok:$first sh -c 'echo third >> log'
"""


def test_purge_says_what_it_freed(nestor):
    nestor.start()
    for _ in range(2):
        nestor.submit("--wait", "seq", 100_000)
    assert "--older-than" in nestor.refusal("purge")
    assert "no job was purged" in nestor("purge", "--older-than", "1d").stderr
    assert re.fullmatch(r"nestor: purged 1 job and freed \S+iB: 1\n", nestor("purge", 1).stderr)
    assert "job 1 was purged" in nestor.refusal("logs", 1)
    assert nestor("status").stderr == ""  # which would mention jobs that it does not show
    nestor("stop")
    report = nestor.json("purge", "--all")
    assert report["jobs"] == ["2"]
    assert report["freed_bytes"] > 500_000


def test_a_script_that_purges_can_be_run_again(nestor):
    nestor("start", "--state-dir", "state", "sh", "-c", SCRIPT, status=3)
    (nestor.cwd / "again").touch()
    nestor("start", "--state-dir", "state", "sh", "-c", SCRIPT)
    assert (nestor.cwd / "log").read_text() == "first\nsecond\nthird\n"


@pytest.mark.parametrize(("ending", "status"), [("kill -TERM $PPID; sleep 60", 75), ("exit 3", 3)])
def test_filters_spare_the_output_that_a_rerun_command_copies_out_again(nestor, ending, status):
    script = "nestor run echo result > result.txt; nestor run true; "
    nestor("start", "--state-dir", "state", "sh", "-c", script + ending, status=status)
    assert nestor.json("--uri", "state", "purge", "--all")["jobs"] == ["2"]
    nestor("start", "--state-dir", "state", "sh", "-c", script)
    assert (nestor.cwd / "result.txt").read_text() == "result\n"
    assert nestor.json("--uri", "state", "purge", "--all")["jobs"] == ["1"]


def test_purging_an_old_instance_does_not_make_it_the_newest(nestor):
    for name in "old", "new":
        nestor("start", "--state-dir", f".nestor/{name}", "nestor", "submit", "true")
    assert nestor.json("--uri", ".nestor/old", "purge", "--all")["jobs"] == ["1"]
    shown = nestor("info").stdout
    assert ".nestor/new" in shown
    assert "None" not in shown
