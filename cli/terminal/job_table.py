"""The tables that `status` prints."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from nestor.api import Client, JobStatus
from nestor.cli.terminal.display import clock_time, describe_end, shortened, table, tally
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_duration

_CELL_LENGTH = 32


def job_table(records: Sequence[JobStatus]) -> str:
    header = ("ID", "NAME", "STATE", "TIME", "NODES", "DETAIL")
    return table(header, map(_job_row, records))


def _job_row(record: JobStatus) -> tuple[str | None, ...]:
    name = record.name if record.item is None else f"{record.name} {record.item}"
    nodes = shortened(compress(record.nodes), _CELL_LENGTH) if record.nodes else None
    detail = describe_end(record) if record.ended else _describe_wait(record)
    return record.id, shortened(name, _CELL_LENGTH), record.state, _run_time(record), nodes, detail


def _run_time(record: JobStatus) -> str | None:
    if record.started_at is None:
        return None
    return format_duration(max(0, (record.ended_at or time.time()) - record.started_at))


def _describe_wait(record: JobStatus) -> str:
    parts = [tally(record.counts)] if record.counts else []
    if record.reasons and len(record.reasons) > 1:
        parts += [f"{count:,}: {reason}" for reason, count in record.reasons.items()]
    else:
        parts.append(record.reason or "")
    if record.expected_start:
        parts.append(f"expected at {clock_time(record.expected_start)}")
    return "; ".join(filter(None, parts))


def tree_table(client: Client) -> str:
    header = ("INSTANCE", "NAME", "STATE", "NODES", "CORES", "SCHEDULER", "JOBS")
    return table(header, _tree_rows(client, client.tree(), branch="", trunk=""))


def _tree_rows(
    client: Client, tree: dict[str, Any], branch: str, trunk: str
) -> Iterator[tuple[object, ...]]:
    info, children = tree["info"], tree["children"]
    yield (
        branch + (tree["path"] or "."),
        shortened(client.job(tree["path"]).status().name, _CELL_LENGTH) if branch else None,
        info["state"],
        len(info["nodes"]),
        tree["resources"].get("core"),
        shortened(info["scheduler"].rpartition("/")[2], _CELL_LENGTH),
        tally(tree["counts"]["elements"]) or None,
    )
    for child in children:
        fork, stem = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield from _tree_rows(client, child, trunk + fork, trunk + stem)
