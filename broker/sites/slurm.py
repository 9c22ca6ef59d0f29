"""Slurm 20.11 and later: sbatch, salloc and srun, with heterogeneous jobs."""

import re
import time
from collections.abc import Mapping
from functools import cached_property, partial
from itertools import takewhile, zip_longest

from nestor.broker.sites.site import (
    Host,
    Site,
    Step,
    for_host,
    parse_count,
    query,
    without_step_variables,
)
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import compress, expand
from nestor.protocol.formats.input_files import naming

# The batch, extern and interactive steps are numbered from here. Slurm 26.05 prints those numbers
# with a sign, so that a batch script is step -5.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_MOST_COMPONENTS = 1024
_MOST_GPUS = _MOST_TASKS = 2**32
_MOST_MEBIBYTES = 2**40
# What a follower reads. srun takes most other variables as options, which were meant for the
# user's own steps. SLURM_NETWORK configures the fabric for all steps.
_PASSED_ON = (
    r"SLURM_(JOB_ID|JOB_NODELIST|JOB_CPUS_PER_NODE|JOB_END_TIME|HET_SIZE|MEM_PER_(NODE|CPU)"
    r"|NETWORK)(_HET_GROUP_[0-9]+)?"
)
_SRUN = (
    "srun",
    "--ntasks-per-node=1",
    # The broker gets the node's whole share, and the user's own steps can still start.
    *("--overlap", "--whole", "--mem=0", "--cpu-bind=none"),
    # The loss of one broker or node must not end the others.
    *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),
    *("--mpi=none", "--export=ALL", "--input=none", "--job-name=nestor"),
)


class Slurm(Site):
    name = "Slurm"

    def _read_hosts(self) -> list[Host]:
        hosts: dict[str, Host] = {}
        for component in self._components:
            for host in component:
                hosts.setdefault(host.name, host)
        if (own := self.environ.get("SLURMD_NODENAME")) in hosts:
            parse = partial(parse_count, most=_MOST_GPUS, least=0)
            gpus = self._optional("SLURM_GPUS_ON_NODE", parse, "each GPU in sight is offered")
            hosts[own] = hosts[own]._replace(gpus=gpus)
        return list(hosts.values())

    @cached_property
    def _components(self) -> list[list[Host]]:
        """The hosts of each part of a heterogeneous job. Any other job has one part."""
        if "SLURM_HET_SIZE" not in self.environ and self._node_list(""):
            return [self._component("")]
        parse = partial(parse_count, most=_MOST_COMPONENTS)
        size = self._optional("SLURM_HET_SIZE", parse, "the job's node lists are counted")
        suffixes = (f"_HET_GROUP_{group}" for group in range(size or _MOST_COMPONENTS))
        return list(map(self._component, list(takewhile(self._node_list, suffixes)) or [""]))

    def _node_list(self, suffix: str) -> str | None:
        """The variable that lists the hosts of the job, or of the component that `suffix` names."""
        variables = (f"SLURM_JOB_NODELIST{suffix}", f"SLURM_NODELIST{suffix}")
        return next(filter(self.environ.get, variables), None)

    def _component(self, suffix: str) -> list[Host]:
        if (variable := self._node_list(suffix)) is None:
            return []
        with naming(variable):
            names = expand(self.environ[variable])
        counts = self._optional(
            f"SLURM_JOB_CPUS_PER_NODE{suffix}",
            partial(_cpu_counts, nodes=len(names)),
            "each node offers every core in sight, unless --cores is given",
        )
        per_node, per_cpu = (self._memory(f"SLURM_MEM_PER_{u}{suffix}") for u in ("NODE", "CPU"))
        return [
            Host(name, cpus, memory=per_node or per_cpu * (cpus or 0) or None)
            for name, cpus in zip_longest(names, counts or ())
        ]

    def _memory(self, variable: str) -> int:
        parse = partial(parse_count, most=_MOST_MEBIBYTES, least=0)
        return (self._optional(variable, parse, "it does not limit the memory") or 0) * 2**20

    def step(self) -> Step | None:
        number = _plain_number(self.environ.get("SLURM_STEP_ID", ""))
        if (
            number is None
            or number >= _FIRST_SPECIAL_STEP
            or "SLURM_PTY_PORT" in self.environ  # of `srun --pty bash`, only rank 0 is typed into
            or self._needed_count("SLURM_STEP_NUM_TASKS", _MOST_TASKS) < 2
        ):
            return None
        # A requeued job numbers its steps from 0 again.
        restarts = _plain_number(self.environ.get("SLURM_RESTART_COUNT", "")) or 0
        with naming("SLURM_STEP_NODELIST"):
            names = expand(self.environ.get("SLURM_STEP_NODELIST", ""))
        hosts = {host.name: host for host in self.hosts}
        return Step(
            f"{self.job_id}.{number}.{restarts}",
            self._needed_count("SLURM_PROCID", _MOST_TASKS),
            self._needed_count("SLURM_LOCALID", _MOST_TASKS),
            [hosts.get(name, Host(name)) for name in names] or self.hosts,
        )

    def end_time(self) -> float | None:
        # Set since Slurm 23.02. It lies in the past if the job has been given more time since.
        end = _plain_number(self.environ.get("SLURM_JOB_END_TIME", ""))
        if end and end > time.time():
            return float(end)
        # The user's SQUEUE_* variables could filter the job out of the answer.
        environ = {k: v for k, v in self.environ.items() if not k.startswith("SQUEUE_")}
        command = ["squeue", "--noheader", f"--jobs={self._exact_job()}", "--format=%e"]
        answer = query(command, environ | {"SLURM_TIME_FORMAT": "%s"})
        return min(map(float, filter(None, map(_plain_number, answer.split()))), default=None)

    def own_host(self, hostname: str) -> Host | None:
        # Slurm's name for a node need not be its hostname.
        named = super().own_host(self.environ.get("SLURMD_NODENAME", ""))
        return named or super().own_host(hostname)

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        if not hosts:
            return []
        report = query(["scontrol", "--details", "show", "job", self._exact_job()], self.environ)
        gpu_options = _gpu_options(report)
        steps: dict[tuple[int, str, str], list[str]] = {}
        groups = [{host.name for host in component} for component in self._components]
        for name in (host.name for host in hosts):
            gpu_option = gpu_options.get(name, "")
            # A step on several nodes does not spread its `--gpus` evenly.
            alone = name if gpu_option.startswith("--gpus=") else ""
            # Where components share a node, its one broker runs in the first.
            group = next(number for number, names in enumerate(groups) if name in names)
            steps.setdefault((group, gpu_option, alone), []).append(name)
        return [
            [
                *_SRUN,
                *([f"--het-group={group}"] if len(groups) > 1 else []),
                *(f"--nodes={len(names)}", f"--ntasks={len(names)}"),
                f"--nodelist={compress(names)}",
                *([gpu_option] if gpu_option else []),
                *for_host(argv, ""),
            ]
            for (group, gpu_option, _), names in steps.items()
        ]

    def launch_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        # `self.environ` has lost the values that make no sense, which srun would refuse.
        names = [
            name for name in environ if name in self.environ and re.fullmatch(_PASSED_ON, name)
        ]
        return without_step_variables(environ) | {name: environ[name] for name in names}

    def _exact_job(self) -> str:
        """One element of an array has the array's own id, which would stand for them all."""
        array, element = (self.environ.get(f"SLURM_ARRAY_{kind}_ID") for kind in ("JOB", "TASK"))
        return f"{array}_{element}" if array and element else str(self.job_id)


def detect(environ: Mapping[str, str]) -> Slurm | None:
    job_id = environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID")
    # A shell that pam_slurm_adopt put into a job has the id alone.
    node_lists = ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NODELIST_HET_GROUP_0")
    return Slurm(environ, job_id) if job_id and any(map(environ.get, node_lists)) else None


def _cpu_counts(text: str, nodes: int) -> list[int]:
    """`72(x2),36` is 72, 72 and 36."""
    counts: list[int] = []
    for run in text.split(","):
        cpus, _, repeats = run.removesuffix(")").partition("(x")
        counts += [parse_count(cpus)] * parse_count(repeats or "1", limits.HOSTLIST_NAMES)
        if len(counts) > nodes:
            break
    if len(counts) != nodes:
        raise RefusedError(f"{text!r:.60} does not describe {nodes} nodes; correct or unset it")
    return counts


def _gpu_options(report: str) -> dict[str, str]:
    """The option that gives a step all the job's GPUs on each node, from `scontrol show job`.

    Left alone, a step repeats the job's request, which suits only a count per node. After
    `--gpus-per-task=1` its one task gets one GPU, and after `--gpus=8` a step on fewer nodes fails.
    """
    options: dict[str, str] = {}
    for component in report.split("\n\n"):
        if re.search(r"TresPerNode=\S*gpu", component):
            continue
        gpus = {
            name: sum(map(int, re.findall(r"\bgpu(?::[^:(,]+)?:(\d+)\(", gres)))
            for nodes, gres in re.findall(r" Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", component)
            for name in expand(nodes)
        }
        if any(gpus.values()):
            fewest = min(gpus.values())  # Slurm refuses a count per node above this
            per_node = f"--gres=gpu:{fewest}" if fewest else "--gres=none"
            for name, count in gpus.items():
                options.setdefault(name, per_node if count == fewest else f"--gpus={count}")
    return options


def _plain_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None
