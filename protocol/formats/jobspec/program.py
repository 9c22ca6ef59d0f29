"""What a jobspec runs. That of `flux batch` or `flux alloc` runs it inside a new Flux instance."""

import re
from itertools import takewhile
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec.templates import render_word

_BROKER = ["flux", "broker"]
_SCRIPT = "{{tmpdir}}/script"
_CONFIGURATION = "conf.json"
_CALL_OF_FLUX = re.compile(
    r"\bflux +(?:run|submit|bulksubmit|batch|alloc|exec|jobs?|queue|resource|kvs|getattr)\b"
)


def starts_instance(command: list[str]) -> bool:
    return command[: len(_BROKER)] == _BROKER


def read_program(
    command: list[str], files: dict[str, dict[str, Any]], values: dict[str, str], unmet: list[str]
) -> dict[str, object]:
    """`script` is the text of a batch script, whose arguments are then the `command`."""
    script, files = None, dict(files)
    if starts_instance(command):
        command = command[len(_BROKER) :]
        options = list(takewhile(lambda word: word.startswith("-"), command))
        command = command[len(options) :]
        unmet += [f"the broker option {option:.60}" for option in options]
        files.pop(_CONFIGURATION, None)  # one of those options names it
        if command[:1] == [_SCRIPT]:
            script, command = _read_script(files.pop("script", {})), command[1:]
    for name in files:
        raise RefusedError(
            f"the attached file {name!r:.60} is not supported; pass its path instead"
        )
    return {"command": [render_word(word, values) for word in command] or None, "script": script}


def _read_script(file: dict[str, Any]) -> str:
    text = file.get("data")
    if file.get("encoding") != "utf-8" or not isinstance(text, str):
        raise RefusedError("files holds no script as UTF-8 text; give the script as COMMAND")
    for number, line in enumerate(text.split("\n"), 1):
        if not line.lstrip().startswith("#") and (call := _CALL_OF_FLUX.search(line)):
            raise RefusedError(
                f"line {number} of its script calls `{call[0]}`, but no Flux will run there; "
                "give a script that calls nestor as COMMAND"
            )
    return text
