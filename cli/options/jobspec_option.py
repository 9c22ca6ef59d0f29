"""`--jobspec`: a Flux jobspec, with the command line's options on top."""

from hashlib import sha256
from typing import Any

from nestor.protocol.errors import StorageError
from nestor.protocol.formats.jobspec import read_jobspec
from nestor.storage.state_dir import DEFAULT_PARENT, write_private


def over_jobspec(path: str, request: dict[str, Any]) -> dict[str, Any]:
    jobspec: dict[str, Any] = read_jobspec(path, replaced=request)
    if "script" in jobspec:
        jobspec["command"] = [_save(jobspec.pop("script")), *jobspec.get("command", ())]
        jobspec["capture_script"] = True
    if "env" in jobspec:
        jobspec["env"] = [f"{name}={value}" for name, value in jobspec["env"].items()]
    added = {"env", "dependency", "requires"} & jobspec.keys() & request.keys()
    return jobspec | request | {name: jobspec[name] + request[name] for name in added}


def _save(script: str) -> str:
    """The content names the file, so that submitting the jobspec again is the same request."""
    content = script.encode(errors="replace")
    path = (DEFAULT_PARENT / "scripts" / sha256(content).hexdigest()[:16]).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, content, 0o700)
    except OSError as error:
        raise StorageError(
            f"cannot save the jobspec's script in {path.parent} ({error.strerror}); "
            "submit from a directory that you can write to"
        ) from None
    return str(path)
