"""Imports all of Nestor, then forks a command for each request on standard input.

A request comes with three descriptors: a socket for the command's pid and then its exit status,
its stdout and its stderr.
"""

import contextlib
import gc
import importlib
import os
import pickle
import pkgutil
import select
import socket
import subprocess
import sys
from functools import partial

import nestor
from nestor.protocol.errors import RefusedError
from nestor.protocol.operations import BY_NAME
from nestor.protocol.requests import Envelope
from nestor.protocol.validation import read_request
from support.forking import process

_LIBRARIES = ("networkx", "rich.console", "rich.live", "rich.table", "runpy", "yaml")


def main():
    del sys.path[0]  # Nestor's processes cannot import the tests
    requests = socket.socket(fileno=os.dup(0))
    try:
        process.show_in_proc(sys.orig_argv, os.environ)
        os.close(os.pidfd_open(os.getpid()))
    except (OSError, AttributeError):
        requests.send(b"unsupported")
        return
    _import_everything()
    subprocess.Popen = process.ForkingPopen
    requests.send(b"ready")
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                _report_end(*running.pop(ready))
                os.close(ready)
                continue
            request, descriptors, *_ = socket.recv_fds(requests, process.MESSAGE_BYTES, 3)
            if not request:
                return
            pid = _fork(*pickle.loads(request), *descriptors[1:])
            running[os.pidfd_open(pid)] = pid, descriptors[0]
            _tell(descriptors[0], pid)


def _import_everything():
    gc.disable()
    modules = [module.name for module in pkgutil.walk_packages(nestor.__path__, "nestor.")]
    for name in *modules, *_LIBRARIES:
        if not name.endswith("__main__"):
            importlib.import_module(name)
    for name in BY_NAME:  # a leader builds an operation's validator when it is first asked for it
        with contextlib.suppress(RefusedError):
            read_request(Envelope(0, b"", 0, 0, name, {}))
    gc.freeze()


def _fork(argv, cwd, environment, stdout, stderr):
    if (pid := os.fork()) == 0:
        for number, descriptor in enumerate([os.open(os.devnull, os.O_RDWR), stdout, stderr]):
            os.dup2(descriptor, number)
        sys.argv = argv
        process.become([sys.executable, *argv], environment, partial(_run_command, cwd))
    os.close(stdout)
    os.close(stderr)
    return pid


def _run_command(cwd):
    os.chdir(cwd)
    sys.modules["nestor.cli.main"].main()


def _report_end(pid, reply):
    _tell(reply, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.close(reply)


def _tell(reply, number):
    with contextlib.suppress(BrokenPipeError):  # the test has given up
        os.write(reply, b"%d" % number)


if __name__ == "__main__":
    main()
