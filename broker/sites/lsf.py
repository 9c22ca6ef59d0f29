"""IBM Spectrum LSF."""

import re
import time
from collections.abc import Mapping

from nestor.broker.sites.site import Host, Site, for_host, parse_count, query, sum_slots
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming, read_text


class Lsf(Site):
    name = "LSF"

    def _read_hosts(self) -> list[Host]:
        hosts = self._first_readable_list()
        if "CSM_ALLOCATION_ID" in self.environ and len(hosts) > 1 and hosts[0].cpus == 1:
            del hosts[0]  # IBM's Cluster System Management runs the script on a shared launch node
        return hosts

    def _first_readable_list(self) -> list[Host]:
        """LSF lists the hosts in up to three ways, and any one will do."""
        *earlier, last = _host_lists(self.environ)
        for variable in earlier:
            if hosts := self._optional(variable, _READERS[variable], "another list is read"):
                return hosts
        with naming(last):
            return _READERS[last](self.environ[last])

    def end_time(self) -> float | None:
        job = self.environ.get("LSB_BATCH_JID") or self.job_id  # the first has an array's index
        answer = query(["bjobs", "-noheader", "-o", "time_left", job], self.environ) if job else ""
        # Hours and minutes. L marks a limit; E would be an estimate, which ends nothing.
        left = re.match(r"\s*(\d{1,9}):(\d{1,2}) L", answer)
        return time.time() + int(left[1]) * 3600 + int(left[2]) * 60 if left else None

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        return [["blaunch", "-no-shell", host.name, *for_host(argv, host.name)] for host in hosts]


def detect(environ: Mapping[str, str]) -> Lsf | None:
    return Lsf(environ, environ.get("LSB_JOBID")) if _host_lists(environ) else None


def _host_lists(environ: Mapping[str, str]) -> list[str]:
    return [variable for variable in _READERS if environ.get(variable, "").strip()]


def _from_pairs(text: str) -> list[Host]:
    if len(words := text.split()) % 2:
        raise RefusedError("is not pairs of a host and a count; correct or unset it")
    return sum_slots(zip(words[::2], map(parse_count, words[1::2]), strict=True))


def _from_names(text: str) -> list[Host]:
    return sum_slots((name, 1) for name in text.split())


def _from_file(path: str) -> list[Host]:
    with naming(path):
        return _from_names(read_text(path))


_READERS = {
    "LSB_MCPU_HOSTS": _from_pairs,
    "LSB_HOSTS": _from_names,
    "LSB_DJOB_HOSTFILE": _from_file,
}
