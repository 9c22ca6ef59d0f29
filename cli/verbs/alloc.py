import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

import click

from nestor.api import Job, NestorError, RefusedError
from nestor.broker.processes import ProcessTree, send_signal
from nestor.cli.following.waiting import explain_exit
from nestor.cli.options.common import instance
from nestor.cli.options.job_options import JobVerb, child_options, job_options, job_request

_GRACE_SECONDS = 5


@click.command(cls=JobVerb)
@job_options
@child_options
def alloc(**options: Any) -> None:
    """Get a child instance, and work in it from this terminal.

    COMMAND (default: a shell) runs here, and its `nestor` commands go to the child. When it ends,
    the child finishes its jobs and gives its resources back.

    \b
    Examples:
      nestor alloc -N 2 -t 30m
      nestor alloc -n 8 --scheduler sjf ./ensemble.sh
    """
    request = job_request(options, needs_command=False)
    command = request.pop("command", None) or [os.environ.get("SHELL") or "/bin/sh"]
    request.pop("capture_script", None)
    job = instance().alloc(**request)
    with contextlib.closing(job.child()) as child:
        status = _run_here(command, child.uri, job)
        with contextlib.suppress(NestorError):  # if the child has ended, its job says why
            child.end_command(status)
    raise click.exceptions.Exit(explain_exit([job.wait()]))


def _run_here(command: Sequence[str], uri: str, job: Job) -> int:
    environment = os.environ | {"NESTOR_URI": uri, "NESTOR_COMMAND": "1"}
    environment.pop("NESTOR_JOB_ID", None)  # it would name a job of another instance
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise RefusedError(f"cannot run {command[0]}: {error.strerror}; check the path") from None
    # The terminal sends Ctrl-C to COMMAND itself.
    handlers = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    for number in signal.SIGTERM, signal.SIGHUP:
        handlers[number] = signal.signal(number, lambda caught, _: process.send_signal(caught))
    threading.Thread(target=_end_with, args=(job, process), daemon=True).start()
    status = process.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _end_with(job: Job, process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(NestorError):
        job.wait()
    # An interactive shell ignores SIGTERM, and a program under nohup SIGHUP.
    for number in signal.SIGTERM, signal.SIGHUP:
        if process.returncode is None:
            send_signal(ProcessTree().with_descendants([process.pid]), number)
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        send_signal(ProcessTree().with_descendants([process.pid]), signal.SIGKILL)
