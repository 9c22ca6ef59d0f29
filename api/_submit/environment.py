"""The environment that a job takes from its submitter."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from nestor.api._values.values import to_list, to_word
from nestor.protocol.environment import is_step_variable
from nestor.protocol.errors import RefusedError
from nestor.protocol.process_state import CHOSEN_THREADS

Variables = dict[bytes, bytes]

# What the launcher sets for an `mpirun` inside the submitter's own job.
_MPIRUN_SUFFIXES = (
    *(b"_default_hostfile", b"sh_agent", b"sh_no_tree_spawn"),
    *(b"_leave_session_attached", b"_binding_policy", b"_set_default_slots"),
)


def inherited() -> Variables:
    """This process's variables, less those that describe the job or step that it runs in."""
    in_job = b"NESTOR_RSH_TARGET" in os.environb
    chosen = os.environb.get(CHOSEN_THREADS, b"").split()
    return {
        name: value
        for name, value in os.environb.items()
        if not (_is_ours(name) or is_step_variable(name) or _names_gpus(name))
        and not (in_job and _is_mpirun_setting(name))
        and not (chosen and name + b"=" + value in chosen)
    }


def apply_rules(environment: Variables, env: Any) -> tuple[Variables, Variables]:
    """What is still inherited after the `env` option, and what it sets on top."""
    environment, variables = dict(environment), {}
    if isinstance(env, Mapping):
        for key, value in env.items():
            name = _check_name(to_word(key))
            if value is None:
                environment.pop(name, None)
            else:
                variables[name] = to_word(value)
        return environment, variables
    for rule in map(to_word, to_list(env)):
        name, sets, value = rule.partition(b"=")
        if sets:
            variables[_check_name(name)] = value
        elif rule.startswith(b"-"):
            environment, variables = _without(environment, rule[1:]), _without(variables, rule[1:])
        else:
            passed = {n: v for n, v in os.environb.items() if fnmatchcase(n, _check_name(rule))}
            environment |= {n: v for n, v in passed.items() if not _is_ours(n)}
            variables = _without(variables, rule)
    return environment, variables


def _without(variables: Variables, pattern: bytes) -> Variables:
    return {name: value for name, value in variables.items() if not fnmatchcase(name, pattern)}


def _check_name(name: bytes) -> bytes:
    if not name or b"=" in name:
        raise RefusedError(f"{os.fsdecode(name)!r:.60} cannot name a variable; write NAME=VALUE")
    return name


def _is_ours(name: bytes) -> bool:
    return name.startswith(b"NESTOR_") and not name.startswith(b"NESTOR_TEST_")


def _names_gpus(name: bytes) -> bool:
    if b"DEVICE" not in name:
        return False  # which spares most submits a slow import
    from nestor.resources.gpus import GPU_VARIABLES

    return os.fsdecode(name) in GPU_VARIABLES


def _is_mpirun_setting(name: bytes) -> bool:
    return name.startswith((b"OMPI_MCA_", b"PRTE_MCA_")) and name.endswith(_MPIRUN_SUFFIXES)
