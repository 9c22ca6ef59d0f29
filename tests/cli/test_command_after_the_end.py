"""COMMAND may outlast the leader, and its clients must then not wait for one."""

import sys

from support.waiting import PATIENCE_SECONDS, wait_until

TIDY = """
import pathlib, signal
from nestor.api import StoppedError, connect

signal.signal(signal.SIGTERM, signal.SIG_IGN)
with connect() as client:
    job = client.submit(["true"], hold=True)
    pathlib.Path("ready").touch()
    try:
        job.wait()
    except StoppedError:
        print("tidied up;", job.status().state)
"""


def test_a_command_that_stopped_its_instance_can_still_read_it(nestor):
    script = "nestor submit --hold --name kept true; nestor stop; nestor status"
    assert "kept" in nestor("start", "--", "sh", "-c", script, status=75).stdout


def test_a_command_that_is_cut_off_learns_so_within_its_grace(nestor):
    process = nestor.spawn("start", "--grace", "10m", "--", sys.executable, "-c", TIDY)
    wait_until((nestor.cwd / "ready").exists)
    nestor("stop")
    assert process.communicate(timeout=PATIENCE_SECONDS)[0] == "tidied up; pending\n"


def test_a_signal_ends_a_command_that_stopped_its_instance_and_went_on(nestor):
    script = "nestor stop; nestor status; touch outlasted; exec sleep 1000"
    process = nestor.spawn("start", "--", "sh", "-c", script)
    wait_until((nestor.cwd / "outlasted").exists)
    process.terminate()
    assert process.wait(PATIENCE_SECONDS) == 0
