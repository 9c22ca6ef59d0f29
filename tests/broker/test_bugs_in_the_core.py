"""After an unexpected error the core may be half changed, so a new leader reads the database."""

import pytest

from nestor.api import NestorError, connect

# A plugin runs in the leader, which lets it plant a bug there.
PLUGIN = """
from nestor.broker.core.jobs import control
from nestor.scheduler_plugins.schedulers.easy import Easy


def fail(*_):
    raise ZeroDivisionError("planted")


control.use_template = fail  # which `update` calls with the job out of the queue


class Planted(Easy):
    pass
"""


def test_a_request_that_meets_a_bug_is_told_so_and_loses_no_job(nestor, gate):
    (nestor.cwd / "planted.py").write_text(PLUGIN)
    with connect(nestor.start("--cores", 1, "--scheduler", "planted.py:Planted")) as client:
        client.submit(gate.command)
        waiting = client.submit(["true"])
        with pytest.raises(NestorError, match=r"restarts: ZeroDivisionError\('planted'\)"):
            client.update(waiting, priority=1)
        gate.open()
        assert (waiting.wait().state, waiting.status().priority) == ("completed", 0)
        assert client.info()["epoch"] == 2
