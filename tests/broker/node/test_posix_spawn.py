"""Both ways to start a process give the same one."""

import os
import signal

import pytest

from nestor.broker.node.launcher.posix_spawn import redirection, spawn, spawn_by_fork

pytestmark = pytest.mark.parametrize("start", [spawn, spawn_by_fork])


def test_a_process_has_its_own_session_and_only_what_it_is_given(start):
    look = b"echo $A; cut -d' ' -f6 /proc/$$/stat; grep SigIgn /proc/$$/status; echo three >&3"
    reading, writing = os.pipe()
    streams = redirection((reading, writing, writing, writing))
    pid = start([b"sh", b"-c", look], [b"A=a=b", b"PATH=/usr/bin:/bin"], streams)
    os.close(writing)
    with open(reading) as output:
        variable, session, _, ignored, last = output.read().split()
    assert (variable, int(session), last) == ("a=b", pid, "three")
    assert not int(ignored, 16) & 1 << signal.SIGPIPE - 1
    assert os.waitpid(pid, 0) == (pid, 0)


def test_a_missing_program_raises(start):
    with pytest.raises(FileNotFoundError):
        start([b"/no/such/program"], [], redirection(()))
