"""IBM Spectrum LSF."""

import re
import time
from collections.abc import Mapping

from nestor.broker.sites.site import Host, Site, for_host, parse_count, query, sum_slots
from nestor.protocol.errors import RefusedError
from nestor.protocol.input_files import naming, read_text


class Lsf(Site):
    name = "LSF"

    def end_time(self) -> float | None:
        job = self.environ.get("LSB_BATCH_JID") or self.job_id  # the first has an array's index
        answer = query(["bjobs", "-noheader", "-o", "time_left", job], self.environ) if job else ""
        # Hours and minutes. L marks a limit; E would be an estimate, which ends nothing.
        left = re.match(r"\s*(\d{1,9}):(\d{1,2}) L", answer)
        return time.time() + int(left[1]) * 3600 + int(left[2]) * 60 if left else None

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        return [["blaunch", "-no-shell", host.name, *for_host(argv, host.name)] for host in hosts]


def detect(environ: Mapping[str, str]) -> Lsf | None:
    if words := environ.get("LSB_MCPU_HOSTS", "").split():
        with naming("LSB_MCPU_HOSTS"):
            if len(words) % 2:
                raise RefusedError("is not pairs of a host and a count; correct or unset it")
            hosts = sum_slots(zip(words[::2], map(parse_count, words[1::2]), strict=True))
    elif names := environ.get("LSB_HOSTS", "").split():
        hosts = sum_slots((name, 1) for name in names)
    elif path := environ.get("LSB_DJOB_HOSTFILE"):
        with naming(f"LSB_DJOB_HOSTFILE {path}"):
            hosts = sum_slots((name, 1) for name in read_text(path).split())
    else:
        return None
    if "CSM_ALLOCATION_ID" in environ and len(hosts) > 1 and hosts[0].cpus == 1:
        del hosts[0]  # IBM's Cluster System Management runs the script on a shared launch node
    return Lsf(environ, environ.get("LSB_JOBID"), hosts)
