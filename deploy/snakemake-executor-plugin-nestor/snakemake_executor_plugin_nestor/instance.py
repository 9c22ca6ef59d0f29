"""The side that faces Nestor: the instance that a workflow runs on, and its jobs there.

The jobs are bound to this client, as those of `nestor run` are. Snakemake cannot adopt a job of an
earlier run, so one that outlived it, or came back with `nestor resume`, would write the same files
as the next run's. Nestor does not requeue a bound job that is cut off, so that is done here.
"""

import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import ApiError

from nestor.api import Client, JobStatus, NestorError, NoInstanceError, RefusedError, connect, start
from snakemake_executor_plugin_nestor.failures import Failure, examine
from snakemake_executor_plugin_nestor.resources import UnfitError

_MOST_TRIES = 3  # of a job that is cut off each time
_BY_THE_USER = "cancelled by the user"
# A round of watching misses the jobs submitted during it, and begins by looking up all the others.
_ROUND_SECONDS = 0.5
_ROUND_SECONDS_A_JOB = 0.001


@dataclass
class _Submission:
    command: Sequence[str]
    options: dict[str, Any]
    latest_id: str
    tries: int = 1


class Instance:
    """A job is known by the id that it first got, however often it is submitted again."""

    def __init__(
        self, uri: str | None, folder: Path, cores: int | None, tell: Callable[[str], None]
    ) -> None:
        """`folder` takes the logs of failed jobs, and the state of an instance started here."""
        self._folder = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._tell = tell
        self._active: dict[str, _Submission] = {}
        self._is_cancelling = False
        with _ending_the_workflow():
            running = _find_running(uri)
            self._client = running or start(state_dir=self._folder / "state", cores=cores)
            self.pools = frozenset(self._client.resources()["total"])
            state_dir = shlex.quote(self._client.info()["state_dir"])
        what = "Using a running Nestor instance" if running else "Started a Nestor instance"
        tell(f"{what}; to watch it: nestor --uri {state_dir} status")

    def submit(self, command: Sequence[str], options: dict[str, Any]) -> str:
        with _ending_the_workflow():
            try:
                job_id = self._run(command, options)
            except RefusedError as error:
                raise UnfitError(str(error)) from None
        self._active[job_id] = _Submission(command, options, job_id)
        return job_id

    def endings(self, jobs: Sequence[str]) -> Iterator[tuple[str, Failure | None]]:
        """Those of the jobs that end within a short while, each as soon as it has."""
        first_ids = {self._active[job].latest_id: job for job in jobs}
        seconds = max(_ROUND_SECONDS, len(jobs) * _ROUND_SECONDS_A_JOB)
        with _ending_the_workflow(), suppress(TimeoutError):
            for status in self._client.as_completed(first_ids, timeout=seconds):
                if self._is_cancelling:
                    return
                job = first_ids[status.id]
                if not self._submit_again(self._active[job], status):
                    del self._active[job]
                    yield job, examine(self._client, status, self._folder)

    def cancel(self) -> None:
        """Returns once no job can write any more, since Snakemake unlocks its files next."""
        self._is_cancelling = True
        if jobs := [submission.latest_id for submission in list(self._active.values())]:
            with suppress(NoInstanceError):
                self._client.cancel(*jobs)
                self._client.wait(*jobs)

    def close(self) -> None:
        self._client.close()

    def _run(self, command: Sequence[str], options: dict[str, Any]) -> str:
        return self._client.run(command, input=os.devnull, **options).id

    def _submit_again(self, submission: _Submission, status: JobStatus) -> bool:
        is_cut_off = status.state == "cancelled" and status.reason != _BY_THE_USER
        if not is_cut_off or submission.tries == _MOST_TRIES:
            return False
        try:
            submission.latest_id = self._run(submission.command, submission.options)
        except (RefusedError, NoInstanceError):
            return False  # so it fails with what cut it off
        submission.tries += 1
        self._tell(
            f"Nestor job {status.id} was cut off ({status.reason}); "
            f"it runs again as job {submission.latest_id}."
        )
        return True


def _find_running(uri: str | None) -> Client | None:
    """One that the user has named must be running; one that merely lies here need not."""
    named = uri or os.environ.get("NESTOR_URI")
    try:
        client = connect(uri)
    except NoInstanceError:
        if named:
            raise
        return None
    if client.live:
        return client
    client.close()
    if named:
        raise NoInstanceError(f"the instance {named} has ended; resume it, or name another")
    return None


@contextmanager
def _ending_the_workflow() -> Iterator[None]:
    """Snakemake shows this kind of error in one line, and others with their tracebacks."""
    try:
        yield
    except NestorError as error:
        raise ApiError(f"Nestor: {error}") from None
