"""`--jobspec`: a Flux jobspec, with the command line's options on top."""

from typing import Any

from nestor.protocol.jobspec import read_jobspec


def over_jobspec(path: str, request: dict[str, Any]) -> dict[str, Any]:
    jobspec: dict[str, Any] = read_jobspec(path)
    if "env" in jobspec:
        jobspec["env"] = [f"{name}={value}" for name, value in jobspec["env"].items()]
    added = {"env", "dependency", "requires"} & jobspec.keys() & request.keys()
    return jobspec | request | {name: jobspec[name] + request[name] for name in added}
