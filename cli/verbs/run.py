import contextlib
import itertools
import os
import signal
import threading
from queue import SimpleQueue
from typing import Any

import click

from nestor.api import Job, NestorError
from nestor.cli.following.output import both_streams, copy_output, label_option
from nestor.cli.following.waiting import explain_exit, watch_health
from nestor.cli.options.common import instance
from nestor.cli.options.job_options import JobVerb, job_options, job_request
from nestor.cli.terminal.display import say
from nestor.protocol.states import PENDING, PURGED

_INPUT_CHUNK_BYTES = 256 * 2**10
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_OTHER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


@click.command(cls=JobVerb)
@job_options
@label_option
def run(label: bool, **options: Any) -> None:
    """Run a job as if it were a local command.

    Its input, output, signals and exit status are this command's. Ctrl-C is passed on, and a
    second one cancels the job. So does the death of this command.

    \b
    Examples:
      nestor run -n 4 --label hostname
      nestor run -c 8 sort < big.txt > sorted.txt
    """
    request = job_request(options)
    client = instance()
    signals = _catch_signals()
    job = client.run(**request)
    threading.Thread(target=_forward_signals, args=(job, signals), daemon=True).start()
    if "input" not in request:
        # In the background, reading the terminal should fail and not suspend this process.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        threading.Thread(target=_forward_input, args=(job,), daemon=True).start()
    watch_health(client)
    if job.existed and job.status().reason == PURGED:
        say(f"job {job.id} has run before, and its output was purged")
    elif "output" not in request:  # which takes stderr too, unless that has a file of its own
        streams = both_streams()
        if "error" in request:
            del streams["stderr"]
        copy_output(client.logs(job.id, follow=True), streams, label=label)
    record = job.wait()
    if record.reason == f"exited with status {record.exit_code}":
        raise click.exceptions.Exit(record.exit_status)  # the program has had its own say
    raise click.exceptions.Exit(explain_exit([record]))


def _catch_signals() -> SimpleQueue[int]:
    """A handler may interrupt a call of the client, so it leaves its own call to a thread."""
    signals: SimpleQueue[int] = SimpleQueue()
    endings = itertools.count(1)

    def catch(number: int, _: object) -> None:
        if number in _ENDING_SIGNALS and next(endings) > 2:
            raise KeyboardInterrupt  # the way out if the instance does not answer
        signals.put(number)

    for number in (*_ENDING_SIGNALS, *_OTHER_SIGNALS):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, catch)
    return signals


def _forward_signals(job: Job, signals: SimpleQueue[int]) -> None:
    asked_to_end = False
    while number := signals.get():
        ends = number in _ENDING_SIGNALS
        try:
            if ends and (asked_to_end or job.status().state == PENDING):
                job.cancel()
            else:
                job.signal(number)
        except NestorError as error:
            say(str(error))
        asked_to_end |= ends


def _forward_input(job: Job) -> None:
    with contextlib.suppress(NestorError):  # the main thread reports a lost instance
        while data := _read_input():
            if job.write(data) is False:
                return
        job.write(b"")


def _read_input() -> bytes:
    try:
        return os.read(0, _INPUT_CHUNK_BYTES)
    except OSError:
        return b""
