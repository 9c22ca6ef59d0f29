"""What the user is told about a job that did not complete."""

import re
from pathlib import Path
from typing import NamedTuple

from nestor.api import Client, JobStatus

_TAIL_BYTES = 2**16
_SHOWN_LINES = 20
_SHOWN_COLUMNS = 300
# The Snakemake in a job describes the rule before it runs, and again if it fails.
_BEFORE_THE_RULE = re.compile(r"\A.*^    resources: [^\n]*$", re.MULTILINE | re.DOTALL)
_AFTER_THE_RULE = re.compile(r"^\[[^\n]*\]\nError in rule .*", re.MULTILINE | re.DOTALL)


class Failure(NamedTuple):
    message: str
    log: Path


def examine(client: Client, status: JobStatus, folder: Path) -> Failure | None:
    """Only a job that failed gets a log file; `nestor logs` has the output of the others."""
    if status.state == "completed":
        return None
    log = folder / f"{status.id}.log"
    folder.mkdir(parents=True, exist_ok=True)
    tail = b""
    with log.open("wb") as file:
        for output in client.logs(status.id):
            file.write(output.data)
            tail = (tail + output.data)[-_TAIL_BYTES:]
    excerpt = [f"        | {line}" for line in _last_words(tail.decode(errors="replace"))]
    return Failure("\n".join([f"Nestor job {status.id} {_cause(status)}", *excerpt]), log)


def _cause(status: JobStatus) -> str:
    where = f" on {', '.join(status.nodes)}" if status.nodes else ""
    if status.state == "timeout":
        return f"ran out of time{where} ({status.reason}); give the rule more `runtime`"
    what = "was cancelled" if status.state == "cancelled" else "failed"
    return f"{what}{where} ({status.reason})"


def _last_words(output: str) -> list[str]:
    own = _BEFORE_THE_RULE.sub("", _AFTER_THE_RULE.sub("", output))
    return [line[:_SHOWN_COLUMNS] for line in own.splitlines() if line.strip()][-_SHOWN_LINES:]
