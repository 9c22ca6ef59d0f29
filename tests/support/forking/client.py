"""The test runner's end of the fork server."""

import atexit
import contextlib
import functools
import os
import pickle
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from support import leaks
from support.forking.process import MESSAGE_BYTES, start_up_variables

_SCRIPT = os.path.join(os.path.dirname(sys.executable), "nestor")
_RUNNERS_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in (leaks.MARK, "PYTHONDONTWRITEBYTECODE")
}


def run(argv, *, cwd, env, input, text, timeout):
    """Like `subprocess.run` with both outputs captured, but forks `nestor` where it can."""
    request = pickle.dumps(([_SCRIPT, *map(os.fsdecode, argv[1:])], os.path.abspath(cwd), env))
    if input is None and len(request) < MESSAGE_BYTES and _may_fork(argv[0], env):
        status, *outputs = _run_forked(argv, request, timeout)
        return subprocess.CompletedProcess(
            argv, status, *(map(_text, outputs) if text else outputs)
        )
    return subprocess.run(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL if input is None else None,
        input=input,
        capture_output=True,
        text=text,
        timeout=timeout,
    )


def _may_fork(program, env):
    return (
        not env.get("NESTOR_TEST_NO_FORKING")
        and shutil.which(program, path=env.get("PATH")) == _SCRIPT
        and start_up_variables(env) == start_up_variables(_RUNNERS_ENVIRONMENT)
        and _server() is not None
    )


def _run_forked(argv, request, timeout):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    (stdout, stdout_inlet), (stderr, stderr_inlet) = os.pipe(), os.pipe()
    with theirs:
        socket.send_fds(_server(), [request], [theirs.fileno(), stdout_inlet, stderr_inlet])
    os.close(stdout_inlet)
    os.close(stderr_inlet)
    with ours, open(stdout, "rb"), open(stderr, "rb"):
        pid = int(ours.recv(32))
        try:
            status, *outputs = _read_to_end([ours.fileno(), stdout, stderr], timeout)
        except BaseException as error:
            error.add_note(f"while running {argv}")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
    return int(status), *outputs


def _read_to_end(descriptors, timeout):
    deadline = time.monotonic() + timeout
    received = {descriptor: bytearray() for descriptor in descriptors}
    with selectors.PollSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            if (seconds_left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"the command did not end in {timeout} s")
            for key, _ in selector.select(seconds_left):
                received[key.fd] += (data := os.read(key.fd, 2**16))
                if not data:
                    selector.unregister(key.fd)
    return map(bytes, received.values())


def _text(data):
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")


@functools.cache
def _server():
    """Its socket, or None if this kernel cannot give a forked process a new command line."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "support.forking.server"],
            cwd=Path(__file__).parents[2],
            env=_RUNNERS_ENVIRONMENT,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    answer = ours.recv(32)
    assert answer, "the fork server did not start"
    return ours if answer == b"ready" else None
