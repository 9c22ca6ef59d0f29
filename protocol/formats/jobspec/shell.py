"""The options of Flux's job shell: streams, the signal before the end, and all the rest."""

import resource
from collections.abc import Iterator
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec.schema import ShellOptions

# The values that ask for nothing but what Nestor does anyway.
_MET: dict[str, tuple[object, ...]] = {
    "cpu-affinity": ("on", "per-task"),
    "gpu-affinity": ("on", "per-task"),
    "exit-on-error": (1,),
    "exit-timeout": ("none",),
    "mpi": ("none",),
    "pmi": ("simple", "pmi1"),
    "taskmap": ({"scheme": "block"},),
}
_TUNING = {"batch-timeout", "buffer", "client"}  # of how Flux itself carries a stream
# Without these the program would get other files or variables, or would not wait for a debugger.
_CURES = {
    "env-expand": "set those variables in a script, from $NESTOR_RANK and the like",
    "initrc": "do what that file does in a script",
    "userrc": "do what that file does in a script",
    "stage-in": "copy the files in a script",
    "stop-tasks-in-exec": "start the debugger as the command",
}


def read_paths(options: ShellOptions) -> dict[str, str | None]:
    streams = {"output": options.output.stdout, "error": options.output.stderr}
    return {"input": options.input.stdin.path} | {name: s.path for name, s in streams.items()}


def read_shell_options(options: ShellOptions, unmet: list[str]) -> dict[str, object]:
    for name, value in options.others.items():
        if name in _CURES:
            raise RefusedError(f"the shell option {name} is not supported; {_CURES[name]}")
        if value not in _MET.get(name, ()):
            unmet.append(f"{name}={value:.40}" if isinstance(value, str) else name)
    output, signal = options.output, options.signal
    tables = {"output.stdout": output.stdout, "output.stderr": output.stderr}
    for place, table in {"input": options.input, "output": output, **tables}.items():
        unmet += [f"{place}.{name}" for name in table.others if name not in _TUNING]
    if output.stdout.path and output.stderr.type != "file":
        unmet.append("output.stderr.type (it goes to the output file)")
    if names := ", ".join(_other_limits(options.rlimit)):
        unmet.append(f"the rlimit of {names} (set it with ulimit before you submit)")
    return {
        "signal": signal and f"{signal.signum or 'USR1'}@{signal.timeleft}",
        "open_mode": "append" if output.mode == "append" else None,
    }


def _other_limits(limits: Any) -> Iterator[str]:
    """Flux copies its submitter's limits into every jobspec. A job gets those of this process."""
    for name, value in limits.items() if isinstance(limits, dict) else ():
        number = getattr(resource, f"RLIMIT_{name}".upper(), None)
        if number is not None and resource.getrlimit(number)[0] != value:
            yield name
