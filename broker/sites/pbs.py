"""PBS Professional, OpenPBS and Torque."""

import os
import re
import time
from collections.abc import Mapping
from functools import cached_property

from nestor.broker.sites.site import Host, Site, for_host, query, sum_slots
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import match_hosts
from nestor.protocol.formats.input_files import naming, read_text
from nestor.protocol.formats.quantities import parse_duration


class Pbs(Site):
    name = "PBS"

    @cached_property
    def _lines(self) -> list[str]:
        with naming(f"PBS_NODEFILE {self.environ['PBS_NODEFILE']}"):
            return read_text(self.environ["PBS_NODEFILE"]).split()

    @cached_property
    def _first_lines(self) -> dict[str, int]:
        return {name: line for line, name in reversed(list(enumerate(self._lines)))}

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return _attributes(query(["qstat", "-f", self.job_id], self.environ)) if self.job_id else {}

    def _read_hosts(self) -> list[Host]:
        hosts = sum_slots((name, 1) for name in self._lines)
        # Torque, which alone sets PBS_NUM_PPN, writes a line a core. The others write a line an
        # MPI rank, by default one a node, so only the server knows the cores.
        if "PBS_NUM_PPN" not in self.environ:
            cpus = _cpus(self._attributes.get("exec_host", ""))
            spellings = match_hosts(self._first_lines, cpus)
            if len(spellings) == len(hosts):
                hosts = [Host(host.name, cpus[spellings[host.name]]) for host in hosts]
            elif len(self._lines) == len(hosts):
                hosts = [Host(host.name) for host in hosts]
        return hosts

    def end_time(self) -> float | None:
        try:
            start = time.strptime(self._attributes.get("stime") or self._attributes["start_time"])
            limit = parse_duration(self._attributes["Resource_List.walltime"], bare_unit_seconds=1)
        except (KeyError, ValueError, RefusedError):
            return None
        return time.mktime(start) + limit

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        # Only Torque's pbsdsh takes a host's name; all take the index of a line of the node file.
        return [
            ["pbsdsh", "-n", str(self._first_lines[host.name]), "--", *for_host(argv, host.name)]
            for host in hosts
        ]


def detect(environ: Mapping[str, str]) -> Pbs | None:
    if not environ.get("PBS_NODEFILE"):
        return None
    if environ.get("PBS_NODENUM", "0") != "0" and not os.path.exists(environ["PBS_NODEFILE"]):
        return None  # only the first host has the file
    return Pbs(environ, environ.get("PBS_JOBID"))


def _attributes(report: str) -> dict[str, str]:
    """Reads `qstat -f`, which folds long values with a newline and a tab."""
    return dict(re.findall(r"^ +(\S+) = (.*)$", report.replace("\n\t", ""), re.MULTILINE))


def _cpus(exec_host: str) -> dict[str, int]:
    """`a/0*32+b/0*8+b/1` gives 32 CPUs on a and 9 on b."""
    chunks = (re.fullmatch(r"(.+)/\d+(?:\*(\d{1,5}))?", chunk) for chunk in exec_host.split("+"))
    hosts = sum_slots((chunk[1], int(chunk[2] or 1)) for chunk in chunks if chunk)
    return {host.name: host.cpus for host in hosts if host.cpus}
