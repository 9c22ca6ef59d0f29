"""Flux: the script of `flux batch` or `flux alloc`, or the tasks of `flux run`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from nestor.broker.sites.site import Host, Site, Step, for_host, parse_count, query
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.formats.input_files import naming

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class Flux(Site):
    name = "Flux"

    @property
    def _question(self) -> list[str]:
        # A script has no job id: it owns a whole Flux instance.
        words = ["job", "info", self.job_id, "R"] if self.job_id else ["kvs", "get", "resource.R"]
        return ["flux", *words]

    @cached_property
    def _resource_set(self) -> str:
        return query(self._question, self.environ)

    def _execution(self) -> Any:
        import json  # slow to import, and of no use to a broker outside Flux

        return json.loads(self._resource_set)["execution"]

    def _read_hosts(self) -> list[Host]:
        try:
            execution = self._execution()
            return _hosts(execution["nodelist"], execution["R_lite"])
        except _MALFORMED:
            raise RefusedError(
                f"FLUX_URI is set, but `{' '.join(self._question)}` gives no resource set; "
                "start inside `flux batch` or `flux alloc`, or unset FLUX_URI"
            ) from None

    def step(self) -> Step | None:
        if not self.job_id or self._needed_count("FLUX_JOB_SIZE", limits.TASKS_PER_JOB) < 2:
            return None
        rank, local_rank = map(self._rank, ("FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"))
        return Step(self.job_id, rank, local_rank, self.hosts)

    def _rank(self, variable: str) -> int:
        with naming(variable):
            return parse_count(self.environ.get(variable, ""), limits.TASKS_PER_JOB, least=0)

    def end_time(self) -> float | None:
        try:
            return float(self._execution()["expiration"]) or None
        except _MALFORMED:
            return None

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        # A job for each host, because Flux ends a job that loses a node. Unlike `flux exec`, a
        # job is bound to the host's cores and told its GPUs.
        run = ["flux", "run", "--nodes=1", "--ntasks=1", "--exclusive"]
        return [
            [*run, f"--requires=host:{host.name}", *for_host(argv, host.name)] for host in hosts
        ]


def detect(environ: Mapping[str, str]) -> Flux | None:
    return Flux(environ, environ.get("FLUX_JOB_ID")) if environ.get("FLUX_URI") else None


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
