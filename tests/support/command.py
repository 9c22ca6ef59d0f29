"""Runs the real `nestor` command, as a user at a shell would."""

import json
import os
import subprocess
from contextlib import closing, suppress

from nestor.api import NestorError, connect
from support.forking import client as forking
from support.waiting import PATIENCE_SECONDS, wait_until


class Nestor:
    """The command in a directory of its own. It finds its instance under `./.nestor/`."""

    def __init__(self, cwd, wrapper=()):
        self.cwd = cwd
        self._wrapper = wrapper
        self._uris = []
        self._spawned = []

    def __call__(self, *words, status=0, input=None, env=None, text=True):
        """Runs to the end, and checks the exit status unless `status` is None."""
        result = forking.run(
            self._argv(words),
            cwd=self.cwd,
            env=os.environ | (env or {}),
            input=input,
            text=text,
            timeout=2 * PATIENCE_SECONDS,
        )
        report = f"{words} exited with {result.returncode}:\n{result.stdout}\n{result.stderr}"
        assert status is None or result.returncode == status, report
        assert "Traceback" not in str(result.stderr), report
        return result

    def json(self, *words, **options):
        # After the first word of a job's command, the option would belong to that.
        place = 1 if words[0] in ("submit", "batch") else len(words)
        return json.loads(self(*words[:place], "--json", *words[place:], **options).stdout)

    def refusal(self, *words, **options):
        """The message of a command that must be refused: one line, and exit status 2."""
        result = self(*words, status=2, **options)
        assert (result.stdout, result.stderr.count("\n")) == ("", 1), result
        return result.stderr.strip()

    def spawn(self, *words, env=None, **options):
        """Starts the command in the background. The test's end terminates it."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            self._argv(words),
            cwd=self.cwd,
            env=os.environ | (env or {}),
            **pipes | {"text": True, "start_new_session": True} | options,
        )
        self._spawned.append(process)
        return process

    def start(self, *options, **keywords):
        """Starts a detached instance and returns its URI. The test's end stops it."""
        self._uris.append(self("start", "--detach", *options, **keywords).stdout.strip())
        return self._uris[-1]

    def resume(self, *options, **keywords):
        """Resumes an instance, detached, and keeps it until the test's end."""
        result = self("resume", "--detach", "--keep-alive", *options, **keywords)
        self._uris.append(result.stdout.strip())

    def submit(self, *words, **options):
        return self("submit", *words, **options).stdout.strip()

    def job(self, job_id):
        """A job's record, as `status --json` gives it."""
        (record,) = self.json("status", job_id)
        return record

    def await_state(self, job_id, state):
        return wait_until(lambda: (record := self.job(job_id))["state"] == state and record)

    def close(self):
        for process in self._spawned:
            process.terminate()
        for uri in set(self._uris):
            self._stop(uri)
        for process in self._spawned:
            with process:
                process.wait(PATIENCE_SECONDS)

    def _stop(self, uri):
        if self._wrapper:
            self("--uri", uri, "stop", status=None)
            return
        # Hundreds of tests end so, and a command for each would add up.
        with suppress(NestorError), closing(connect(uri)) as client:
            client.stop()

    def _argv(self, words):
        argv = [*self._wrapper, "nestor", *words]
        return [word if isinstance(word, bytes) else str(word) for word in argv]
