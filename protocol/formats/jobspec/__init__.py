"""Reads a Flux version 1 jobspec (RFC 25) as the arguments of a submit.

What Nestor cannot honour is refused by name if it would change the job's result, and is otherwise
gathered in `unmet` for one warning. Import this only when it is needed: it is slow.
"""

import os
from collections.abc import Collection

from nestor.protocol.environment import is_step_variable
from nestor.protocol.formats.input_files import FilePath, naming, read_text
from nestor.protocol.formats.jobspec.conditions import read_dependencies, required_properties
from nestor.protocol.formats.jobspec.program import read_program, starts_instance
from nestor.protocol.formats.jobspec.schema import Jobspec, System
from nestor.protocol.formats.jobspec.shape import read_shape
from nestor.protocol.formats.jobspec.shell import read_paths, read_shell_options
from nestor.protocol.formats.jobspec.syntax import parse
from nestor.protocol.formats.jobspec.templates import render_path
from nestor.protocol.formats.parsing import check_bounds
from nestor.protocol.notices import warn

_FILE_BYTES = 4 * 2**20
_MOST_NAMED = 20
_SIGNS_OF_A_JOB = ("FLUX_URI", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "NESTOR_JOB_ID")


def read_jobspec(path: FilePath, replaced: Collection[str] = ()) -> dict[str, object]:
    """Keyword arguments of `Client.submit`, only those that the jobspec sets, and any `script`.

    The command and the paths are not read if they are among those that the caller has `replaced`.
    """
    unmet: list[str] = []
    with naming(path):
        check_bounds(document := parse(read_text(path, _FILE_BYTES)))
        arguments = _translate(Jobspec.check(document), replaced, unmet)
    if unmet:
        names = [name if name.isprintable() else repr(name) for name in unmet[:_MOST_NAMED]]
        more = f"; and {len(unmet) - len(names)} more" if len(unmet) > len(names) else ""
        warn(f"{path}: Nestor does not honour {'; '.join(names)}{more}")
    return {name: value for name, value in arguments.items() if value is not None}


def _translate(jobspec: Jobspec, replaced: Collection[str], unmet: list[str]) -> dict[str, object]:
    system, (task,) = jobspec.attributes.system, jobspec.tasks
    options, is_instance = system.shell.options, starts_instance(task.command)
    # An instance's tasks are its brokers, one a node. Its slots are what it asks for.
    per_resource = None if is_instance else options.per_resource
    shape = read_shape(jobspec.resources[0], task, per_resource, unmet)
    values = {"name": system.job.name or os.path.basename(task.command[0])}
    for tag, option in ("nnodes", "nodes"), ("size", "tasks"), ("ntasks", "tasks"):
        if shape[option] and option not in replaced:
            values[tag] = str(shape[option])
    paths = {
        name: render_path(path, values)
        for name, path in read_paths(options).items()
        if path and name not in replaced
    }
    if "input" in paths and shape["tasks"] != 1 and not is_instance:
        unmet.append("input for every task (only the first reads the file)")
    return {
        **(
            {} if "command" in replaced else read_program(task.command, system.files, values, unmet)
        ),
        **shape,
        **paths,
        **read_shell_options(options, unmet),
        **_read_system(system, unmet),
        "once": is_instance or None,
    }


def _read_system(system: System, unmet: list[str]) -> dict[str, object]:
    unmet += [f"the attribute {name}" for name in system.others]
    unmet += [f"the attribute job.{name}" for name in system.job.others]
    if system.preemptible_after:
        unmet.append("preemptible-after (use --preemptible, which holds from the start)")
    return {
        **read_dependencies(system.dependencies),
        "requires": required_properties(system.constraints) or None,
        "time_limit": system.duration or None,
        "preemptible": system.preemptible_after == 0 or None,
        "cwd": system.cwd,
        "env": _read_environment(system.environment or {}, unmet) or None,
        "name": system.job.name,
    }


def _read_environment(environment: dict[str, str | None], unmet: list[str]) -> dict[str, str]:
    """Flux copies its submitter's variables, with those of the job in which that was running."""
    variables = {name: text for name, text in environment.items() if text is not None}
    if variables.keys().isdisjoint(_SIGNS_OF_A_JOB):
        return variables
    outer = [name for name in variables if is_step_variable(name.encode(errors="replace"))]
    unmet.append(f"another job's variables, such as {outer[0]} (pass them with --env)")
    for name in outer:
        del variables[name]
    return variables
