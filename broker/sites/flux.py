"""Flux: the script of `flux batch` or `flux alloc`, or the tasks of `flux run`."""

import json
from collections.abc import Mapping
from typing import Any

from nestor.broker.sites.site import Host, Site, for_host, parse_count, query
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.hostlist import expand
from nestor.protocol.input_files import naming


class Flux(Site):
    name = "Flux"

    def __init__(self, environ: Mapping[str, str]) -> None:
        job_id = environ.get("FLUX_JOB_ID")  # a script has none: it owns a whole Flux instance
        arguments = ["job", "info", job_id, "R"] if job_id else ["kvs", "get", "resource.R"]
        try:
            execution = json.loads(query(["flux", *arguments], environ))["execution"]
            hosts = _hosts(execution["nodelist"], execution["R_lite"])
            self._expiration = float(execution.get("expiration", 0))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RefusedError(
                f"FLUX_URI is set, but `flux {' '.join(arguments)}` gives no resource set; "
                "start inside `flux batch` or `flux alloc`, or unset FLUX_URI"
            ) from None
        super().__init__(environ, job_id, hosts)
        if job_id and environ.get("FLUX_JOB_SIZE", "1") != "1":
            self.step_id, self.step_hosts = job_id, hosts
            self.step_rank = _rank(environ, "FLUX_TASK_RANK")
            self.step_local_rank = _rank(environ, "FLUX_TASK_LOCAL_ID")

    def end_time(self) -> float | None:
        return self._expiration or None

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        # A job for each host, because Flux ends a job that loses a node. Unlike `flux exec`, a
        # job is bound to the host's cores and told its GPUs.
        run = ["flux", "run", "--nodes=1", "--ntasks=1", "--exclusive"]
        return [
            [*run, f"--requires=host:{host.name}", *for_host(argv, host.name)] for host in hosts
        ]


def detect(environ: Mapping[str, str]) -> Flux | None:
    return Flux(environ) if environ.get("FLUX_URI") else None


def _hosts(nodelist: list[str], entries: list[dict[str, Any]]) -> list[Host]:
    """Reads a resource set (RFC 20), whose node list is in the order of the broker ranks."""
    children = {int(rank): entry["children"] for entry in entries for rank in _ids(entry["rank"])}
    hosts: dict[str, Host] = {}
    for name, rank in zip(expand(",".join(nodelist)), sorted(children), strict=True):
        cores, gpus = (len(_ids(children[rank].get(kind, ""))) for kind in ("core", "gpu"))
        # Without its Fluxion scheduler Flux may not count GPUs, so none means unknown.
        hosts.setdefault(name, Host(name, cores or None, gpus or None))
    return list(hosts.values())


def _ids(idset: str) -> list[str]:
    return expand(f"[{idset.strip('[]')}]") if idset else []


def _rank(environ: Mapping[str, str], variable: str) -> int:
    with naming(variable):
        return parse_count(environ.get(variable, ""), limits.TASKS_PER_JOB, least=0)
