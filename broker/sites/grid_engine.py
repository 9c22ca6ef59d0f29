"""Grid Engine. For several nodes, the parallel environment needs `control_slaves TRUE`."""

import os
import re
import shlex
from collections.abc import Mapping

from nestor.broker.sites.site import Host, Site, for_host, parse_count, query, sum_slots
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming, read_text
from nestor.protocol.formats.quantities import parse_duration


class GridEngine(Site):
    name = "Grid Engine"

    def _read_hosts(self) -> list[Host]:
        if not (path := self.environ.get("PE_HOSTFILE")):
            return [Host(os.uname().nodename, 1)]  # a serial job
        slots = []
        with naming(f"PE_HOSTFILE {path}"):
            for number, line in enumerate(read_text(path).splitlines(), 1):
                if words := line.split():
                    with naming(f"line {number}"):
                        slots.append((words[0], parse_count("".join(words[1:2]))))
        return sum_slots(slots)

    def end_time(self) -> float | None:
        report = query(["qstat", "-j", self.job_id], self.environ) if self.job_id else ""
        limit = re.search(r"^hard.resource_list:.*\bh_rt=(\d+(?::\d+:\d+)?)", report, re.MULTILINE)
        spool = self.environ.get("SGE_JOB_SPOOL_DIR")
        # Not every version reports the start, but the job's files were written at that moment.
        written_at_start = self.environ.get("PE_HOSTFILE") or f"{spool}/environment"
        if not limit:
            return None
        try:
            seconds = parse_duration(limit[1], bare_unit_seconds=1)
            return os.path.getmtime(written_at_start) + seconds
        except (OSError, RefusedError):
            return None

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        return [  # qrsh hands the command to a shell
            ["qrsh", "-inherit", "-nostdin", "-V", host.name, shlex.join(for_host(argv, host.name))]
            for host in hosts
        ]

    def launch_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        # The file exists on this host only.
        return {name: value for name, value in environ.items() if name != "PE_HOSTFILE"}


def detect(environ: Mapping[str, str]) -> GridEngine | None:
    is_serial = "SGE_JOB_SPOOL_DIR" in environ and "PE" not in environ
    is_inside = is_serial or environ.get("PE_HOSTFILE")
    return GridEngine(environ, environ.get("JOB_ID")) if is_inside else None
