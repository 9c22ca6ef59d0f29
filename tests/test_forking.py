"""The processes that support/forking makes are like those that start a new interpreter."""

import os
from pathlib import Path

from support.leaks import marked_processes


def describe(process):
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return {
        "module": next(word for word in process.cmdline() if word.startswith("nestor.broker.")),
        "variables": process.environ().keys() - {"NESTOR_TEST_NO_FORKING"},
        "signals": [line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))],
        "leads its session": os.getsid(process.pid) == process.pid,
        "directory": process.cwd(),
    }


def test_a_forked_instance_looks_like_any_other(nestor, wait_until):
    def look(**env):
        nestor.start("--emulate", "--nodes", 2, "--cores", 1, env=env)
        nestor("run", "-N2", "true", env=env)
        seen = sorted(map(describe, marked_processes()), key=lambda each: each["module"])
        nestor("stop")
        wait_until(lambda: not marked_processes())
        return seen

    forked = look()
    assert len(forked) == 5  # a supervisor, and two brokers with their launchers
    assert forked == look(NESTOR_TEST_NO_FORKING="1")
