"""Slurm 20.11 and later: sbatch, salloc and srun, with heterogeneous jobs."""

import re
from collections.abc import Mapping

from nestor.broker.sites.site import (
    Host,
    Site,
    for_host,
    parse_count,
    query,
    without_step_variables,
)
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.hostlist import compress, expand
from nestor.protocol.input_files import naming

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch, extern and interactive steps are numbered from here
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

    def __init__(self, environ: Mapping[str, str], job_id: str) -> None:
        with naming("SLURM_HET_SIZE"):
            size = parse_count(environ.get("SLURM_HET_SIZE", "1"), most=1024)
        suffixes = [f"_HET_GROUP_{group}" for group in range(size)] if size > 1 else [""]
        hosts: dict[str, Host] = {}
        self._group_of: dict[str, int] = {}
        self._is_heterogeneous = size > 1
        for group, suffix in enumerate(suffixes):
            for host in _hosts(environ, suffix):
                # Where components share a node, its one broker runs in the first.
                hosts.setdefault(host.name, host)
                self._group_of.setdefault(host.name, group)
        if (own := environ.get("SLURMD_NODENAME")) in hosts and "SLURM_GPUS_ON_NODE" in environ:
            hosts[own] = hosts[own]._replace(gpus=_number(environ, "SLURM_GPUS_ON_NODE"))
        super().__init__(environ, job_id, list(hosts.values()))
        if _is_one_of_several_ranks(environ):
            # A requeued job numbers its steps from 0 again.
            restarts = _number(environ, "SLURM_RESTART_COUNT")
            self.step_id = f"{job_id}.{environ['SLURM_STEP_ID']}.{restarts}"
            self.step_rank = _number(environ, "SLURM_PROCID")
            self.step_local_rank = _number(environ, "SLURM_LOCALID")
            with naming("SLURM_STEP_NODELIST"):
                names = expand(environ.get("SLURM_STEP_NODELIST", ""))
            self.step_hosts = [hosts.get(name, Host(name)) for name in names]

    def end_time(self) -> float | None:
        answer = self.environ.get("SLURM_JOB_END_TIME", "")  # set since Slurm 23.02
        if not answer.isdecimal():
            # The user's SQUEUE_* variables could filter the job out of the answer.
            environ = {k: v for k, v in self.environ.items() if not k.startswith("SQUEUE_")}
            command = ["squeue", "--noheader", f"--jobs={self._exact_job()}", "--format=%e"]
            answer = query(command, environ | {"SLURM_TIME_FORMAT": "%s"})
        return min((float(end) for end in answer.split() if end.isdecimal()), default=None)

    def own_host(self, hostname: str) -> Host | None:
        # Slurm's name for a node need not be its hostname.
        return super().own_host(self.environ.get("SLURMD_NODENAME", hostname))

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        if not hosts:
            return []
        report = query(["scontrol", "--details", "show", "job", self._exact_job()], self.environ)
        gpu_options = _gpu_options(report)
        steps: dict[tuple[int, str, str], list[str]] = {}
        for name in (host.name for host in hosts):
            gpu_option = gpu_options.get(name, "")
            # A step on several nodes does not spread its `--gpus` evenly.
            alone = name if gpu_option.startswith("--gpus=") else ""
            steps.setdefault((self._group_of[name], gpu_option, alone), []).append(name)
        return [
            [
                *_SRUN,
                *([f"--het-group={group}"] if self._is_heterogeneous else []),
                *(f"--nodes={len(names)}", f"--ntasks={len(names)}"),
                f"--nodelist={compress(names)}",
                *([gpu_option] if gpu_option else []),
                *for_host(argv, ""),
            ]
            for (group, gpu_option, _), names in steps.items()
        ]

    def launch_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        passed_on = {name: environ[name] for name in environ if re.fullmatch(_PASSED_ON, name)}
        return without_step_variables(environ) | passed_on

    def _exact_job(self) -> str:
        """One element of an array has the array's own id, which would stand for them all."""
        array, element = (self.environ.get(f"SLURM_ARRAY_{kind}_ID") for kind in ("JOB", "TASK"))
        return f"{array}_{element}" if array and element else str(self.job_id)


def detect(environ: Mapping[str, str]) -> Slurm | None:
    job_id = environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID")
    # A shell that pam_slurm_adopt put into a job has the id alone.
    node_lists = ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NODELIST_HET_GROUP_0")
    return Slurm(environ, job_id) if job_id and any(map(environ.get, node_lists)) else None


def _hosts(environ: Mapping[str, str], suffix: str) -> list[Host]:
    """The hosts of the job, or of the component that `suffix` names."""
    with naming(variable := f"SLURM_JOB_NODELIST{suffix}"):
        names = expand(environ.get(variable) or environ.get(f"SLURM_NODELIST{suffix}", ""))
    with naming(variable := f"SLURM_JOB_CPUS_PER_NODE{suffix}"):
        counts = _cpu_counts(environ.get(variable, ""), len(names))
    per_node = _number(environ, f"SLURM_MEM_PER_NODE{suffix}", _MOST_MEBIBYTES) * 2**20
    per_cpu = _number(environ, f"SLURM_MEM_PER_CPU{suffix}", _MOST_MEBIBYTES) * 2**20
    return [
        Host(name, cpus, memory=per_node or per_cpu * (cpus or 0) or None)
        for name, cpus in zip(names, counts, strict=True)
    ]


def _cpu_counts(text: str, nodes: int) -> list[int | None]:
    """`72(x2),36` is 72, 72 and 36."""
    if not text:
        return [None] * nodes
    counts: list[int | None] = []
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


def _is_one_of_several_ranks(environ: Mapping[str, str]) -> bool:
    return (
        "SLURM_STEP_ID" in environ
        and _number(environ, "SLURM_STEP_ID") < _FIRST_SPECIAL_STEP
        and _number(environ, "SLURM_STEP_NUM_TASKS") > 1
        and "SLURM_PTY_PORT" not in environ  # under `srun --pty bash`, only rank 0 is typed into
    )


def _number(environ: Mapping[str, str], variable: str, most: int = 2**32) -> int:
    with naming(variable):
        return parse_count(environ.get(variable) or "0", most, least=0)
