"""From a rule's threads, resources and priority to the options of a Nestor job."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from snakemake_interface_executor_plugins.jobs import JobExecutorInterface

_MEGABYTE = 10**6
_UNKNOWN_YET = "<TBD>"  # what Snakemake has for a resource that it cannot compute before the job
_TOP_PRIORITY = 10**9  # Snakemake's own, for --prioritize, is beyond Nestor's range
_BUILT_IN_POOLS = {"core", "gpu", "memory", "io"}
_PIPE_GROUP_ID = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4,12}){4}_")  # random, before the rules' names


class UnfitError(Exception):
    """The job cannot be submitted as it is, though others may."""


def job_options(job: JobExecutorInterface, pools: Collection[str]) -> dict[str, Any]:
    """`pools` are those of the instance. A resource of any other name is Snakemake's affair."""
    resources = {name: value for name, value in job.resources.items() if value != _UNKNOWN_YET}
    cores = _amount(resources, "cpus_per_task") or max(job.threads, 1)
    if job.is_group():
        cores = max(cores, job.threads)  # only some of its rules may have cpus_per_task
    priority = getattr(job, "priority", 0)  # every job has one, but the interface omits it
    options = {
        "name": _PIPE_GROUP_ID.sub("", job.name),
        "priority": round(max(-_TOP_PRIORITY, min(priority, _TOP_PRIORITY))),
        "once": True,  # one Snakemake runs the rule, whose `mpirun` starts any other tasks
        "nodes": _amount(resources, "nodes"),
        "tasks": _amount(resources, "tasks"),
        "tasks_per_node": _amount(resources, "tasks_per_node"),
        "cores_per_task": cores,
        "gpus_per_node": _amount(resources, "gpu"),
        "time_limit": _amount(resources, "runtime", unit=60),
        "requires": resources.get("nestor_requires") or None,
        "resources": {
            name: amount
            for name, amount in resources.items()
            if amount and name in pools and name not in _BUILT_IN_POOLS
        },
    }
    # A child schedules memory only if it asked for some, and workflows state it everywhere.
    if "memory" in pools:
        if per_core := _amount(resources, "mem_mb_per_cpu", unit=_MEGABYTE):
            options["mem_per_task"] = per_core * cores
        else:
            options["mem"] = _amount(resources, "mem_mb", unit=_MEGABYTE)
    if rate := _amount(resources, "io_mb_per_s", unit=_MEGABYTE):
        filesystem = resources.get("nestor_filesystem")
        options["io"] = {filesystem: rate} if filesystem else rate
    return {name: value for name, value in options.items() if value}


def _amount(resources: Mapping[str, int | str], name: str, unit: int = 1) -> int:
    """0 if the rule asks for none."""
    value = resources.get(name, 0)
    if not str(value).isdecimal():
        raise UnfitError(f"the resource {name} is {value!r}; give a whole number")
    return int(value) * unit
