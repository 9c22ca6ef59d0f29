"""Turns a page's blocks into the steps of one shell session, and judges what they printed.

docs/contributing.md has the rules that a page follows.
"""

import re
import shlex
import socket
import subprocess
from dataclasses import dataclass, replace

_HOST_IN_PAGES = "laptop"
# A reader types more slowly than jobs start.
_ONCE_STARTED = "while [[ $(nestor status --json) == *'about to start'* ]]; do sleep 0.1; done"
_WHAT_VARIES = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?": "<time>",
    r"\b(\d+(\.\d+)?(ms|s|m|h))+\b": "<duration>",
    rf"\b{re.escape(socket.gethostname())}\b": _HOST_IN_PAGES,
    r"[ \t]+": " ",
    r"(?m) $": "",
}


@dataclass(frozen=True)
class Step:
    line: int
    command: str
    status: int = 0
    shown: str | None = None


def steps_of(blocks):
    steps = []
    for block in blocks:
        match block.language, *block.marks:
            case ("text",) | (_, "skip"):
                pass
            case ("text", "output"):
                steps[-1] = replace(steps[-1], shown=block.text)
            case (_, mark) if mark.startswith("file="):
                steps.append(Step(block.line, _saving(block.text, mark.removeprefix("file="))))
            case ("python",):
                name = f"example_{block.line}.py"
                steps.append(Step(block.line, f"{_saving(block.text, name)} && python {name}"))
            case ("sh" | "console",):
                steps += _commands(block)
            case _:
                raise ValueError(
                    f"line {block.line}: only sh, console and python blocks are run; "
                    "mark this one `text`, `LANGUAGE file=NAME` or `LANGUAGE skip`"
                )
    return steps


def shows(shown, printed):
    """Whether a page's output is what was printed. `…` stands for any text."""
    for pattern, stand_in in _WHAT_VARIES.items():
        shown, printed = re.sub(pattern, stand_in, shown), re.sub(pattern, stand_in, printed)
    pattern = ".*".join(map(re.escape, shown.strip().split("…")))
    return re.fullmatch(pattern, printed.strip(), re.DOTALL) is not None


def _saving(text, name):
    return f"install -D /dev/stdin {shlex.quote(name)} <<<{shlex.quote(text.rstrip())}"


def _commands(block):
    """Each is a step of its own, so that those after `nestor start` reach the shell it opens."""
    prompt = "$ " if block.language == "console" else ""
    steps = []
    lines = enumerate(block.text.splitlines(), block.line + 1)
    for number, line in lines:
        if not line.startswith(prompt):
            steps[-1] = replace(steps[-1], shown=f"{steps[-1].shown}{line}\n")
            continue
        command = line.removeprefix(prompt)
        while not _is_complete(command) and (following := next(lines, None)):
            command += f"\n{following[1]}"
        if prompt and command.startswith("nestor status"):
            steps.append(Step(number, _ONCE_STARTED))
        status = re.search(r"# .*exits with (\d+)", command)
        steps.append(Step(number, command, int(status[1]) if status else 0, "" if prompt else None))
    return steps


def _is_complete(command):
    complaint = subprocess.run(["bash", "-n", "-c", command], capture_output=True).stderr
    return not complaint and not command.endswith("\\")
