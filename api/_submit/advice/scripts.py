"""What a script that was written for another system, or saved on Windows, will not get."""

import os
import re
from collections.abc import Container, Iterator

from nestor.api._submit.command_text import Script
from nestor.protocol.spec import JobSpec

_NAMES_SHOWN = 6
_DIRECTIVE = rb"(?m)^[ \t]*(#SBATCH|#PBS|#BSUB|#FLUX:|#HQ|#COBALT|#\$(?= +-)|# *flux:)[ \t]+(\S+)"
_FOREIGN = rb"(?:SLURMD?|PBS|LSB|SGE|FLUX|HQ)_[A-Z_0-9]+|LS_SUBCWD|NSLOTS|NCPUS|PE_HOSTFILE"
_OURS = {
    name: ours
    for ours, names in {
        "NESTOR_ARRAY_INDEX": "SLURM_ARRAY_TASK_ID PBS_ARRAY_INDEX PBS_ARRAYID LSB_JOBINDEX "
        "SGE_TASK_ID HQ_TASK_ID FLUX_JOB_CC",
        "NESTOR_JOB_ID": "SLURM_JOB_ID SLURM_JOBID SLURM_ARRAY_JOB_ID PBS_JOBID LSB_JOBID "
        "FLUX_JOB_ID HQ_JOB_ID",
        "NESTOR_RANK": "SLURM_PROCID FLUX_TASK_RANK",
        "NESTOR_LOCAL_RANK": "SLURM_LOCALID",
        "NESTOR_SIZE": "SLURM_NTASKS SLURM_NPROCS FLUX_JOB_SIZE",
        "NESTOR_NODE": "SLURMD_NODENAME",
        "NESTOR_ITEM": "HQ_ENTRY",
        "NESTOR_HOSTFILE": "PBS_NODEFILE",
        "OMP_NUM_THREADS": "SLURM_CPUS_PER_TASK NSLOTS NCPUS",
        "PWD": "SLURM_SUBMIT_DIR PBS_O_WORKDIR LS_SUBCWD SGE_O_WORKDIR",
    }.items()
    for name in names.split()
}


def review_script(script: Script, spec: JobSpec, variables: Container[bytes]) -> Iterator[str]:
    """`variables` are those that the job will have."""
    if script.is_file:
        yield from _unread_directives(script, spec)
        if script.is_shell and b"\r\n" in script.text and not spec.script:
            yield (
                f"{script.name} has Windows line ends (CRLF), which a shell takes as part of each "
                "line; convert it with dos2unix"
            )
    yield from _missing_variables(script, spec, variables)
    calls_srun = script.is_shell and re.search(rb"(?:^|[\s;&|(`])srun\s", script.code)
    if calls_srun and b"SLURM_JOB_ID" not in variables:
        yield srun_advice(script.name)


def srun_advice(subject: str) -> str:
    return (
        f"{subject} calls srun, which will ask Slurm for a new allocation; leave it out and give "
        "-n, or give --once and use mpirun"
    )


def _unread_directives(script: Script, spec: JobSpec) -> Iterator[str]:
    if foreign := re.findall(_DIRECTIVE, script.text):
        options = _some([os.fsdecode(option.partition(b"=")[0]) for _, option in foreign])
        yield (
            f"{script.name}: Nestor does not read its {foreign[0][0].decode()} lines ({options}); "
            "give what matters as options, or in #NESTOR lines"
        )
    has_commands = False
    for number, line in enumerate(script.text.splitlines() if b"-" in script.text else (), 1):
        line = line.strip()
        has_commands |= bool(line) and not line.startswith(b"#")
        if re.match(rb"(?i)# ?NESTOR:?\s+-", line):
            if has_commands:
                cause = "it stands below the first command; move it up"
            elif not line.startswith(b"#NESTOR"):
                cause = "a directive begins with #NESTOR exactly; correct it, or write ## before it"
            elif spec.script:
                continue
            else:
                cause = (
                    "only the `nestor` command reads those, from a script that is its first word"
                )
            yield f"{script.name}: line {number} is not read as options, as {cause}"
            return


def _missing_variables(script: Script, spec: JobSpec, variables: Container[bytes]) -> Iterator[str]:
    use = rb"\$\{?(%s)\b" if script.is_shell else rb"""["'{](%s)["'}]"""
    missing = [
        name.decode()
        for name in dict.fromkeys(re.findall(use % _FOREIGN, script.code))
        if name not in variables and not re.search(rb"\b%s=" % name, script.code)
    ]
    if missing:
        hints = [f"${_OURS[name]} for {name}" for name in missing if name in _OURS]
        hint = f"Nestor has {_some(hints)}" if hints else "--env sets a variable, or passes one on"
        yield f"{script.name} reads {_some(missing)}, which the job will not have; {hint}"
    if not (spec.indexes or spec.child) and script.is_shell:
        for name in re.findall(rb"\$(NESTOR_ARRAY_INDEX|NESTOR_ITEM)\b", script.code)[:1]:
            if b"nestor " not in script.code:
                yield f"{script.name} reads {name.decode()}, which only an array has; add --array"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _NAMES_SHOWN
    return ", ".join(name[:60] for name in names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
