"""Noticing that separate jobs are given one output file, which each of them will replace."""

import os

from nestor.protocol.invocation import file_patterns
from nestor.protocol.spec import JobSpec

_REMEMBERED_PATHS = 4096


class OutputPaths:
    def __init__(self) -> None:
        self._latest_job: dict[bytes, int] = {}

    def claim(self, job: int, spec: JobSpec) -> str | None:
        """Note a job's files. Returns a warning if one of them was another job's."""
        if not (spec.output or spec.error) or spec.append:
            return None
        warning = None
        for pattern in set(file_patterns(spec).values()):
            if b"{" in pattern:
                continue
            path = os.path.normpath(os.path.join(spec.cwd, pattern))
            if self._latest_job.pop(path, job) != job:
                warning = (
                    f"another job's output goes to {os.fsdecode(pattern)!r} too, and each job "
                    "replaces the file; put {id} in its name, or give --open-mode append"
                )
            self._latest_job[path] = job
            if len(self._latest_job) > _REMEMBERED_PATHS:
                del self._latest_job[next(iter(self._latest_job))]
        return warning
