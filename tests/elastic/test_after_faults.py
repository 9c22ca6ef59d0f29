"""Children whose parent fails them at an awkward moment."""

import os
import signal
from pathlib import Path

from support.leaks import is_alive
from support.waiting import wait_until


def test_a_child_whose_end_was_lost_does_nothing_again_until_it_is_retried(client, gate):
    script = f"echo >>commands; nestor submit sh -c 'echo >>jobs; exit 3'; {gate.script}"
    job = client.batch(["sh", "-c", script])
    with job.child() as child:
        supervisor = child.info()["supervisor_pid"]
        wait_until(lambda: child.status(state="failed"))
    os.kill(leader := client.info()["pid"], signal.SIGSTOP)
    gate.open()
    wait_until(lambda: not is_alive(supervisor))
    os.kill(leader, signal.SIGKILL)

    def runs():
        return [Path(name).read_text().count("\n") for name in ("commands", "jobs")]

    status = job.wait()
    assert (status.state, status.exit_code, status.attempts, runs()) == ("failed", 1, 2, [1, 1])
    client.retry(job)
    assert (job.wait().state, runs()) == ("failed", [2, 2])
