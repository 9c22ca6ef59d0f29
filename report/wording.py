"""The sentences and table rows that the page and the text of a report have in common."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from nestor.protocol.formats.quantities import format_duration, format_size
from nestor.report.failures import Example, Failure, Group
from nestor.report.messages import COLOUR_CODE
from nestor.report.requests import MOST_ENTRIES, Request
from nestor.report.summary import Report
from nestor.resources.allocation import CORE, GPU

REQUEST_HEADER = ("Name", "Runs", "Time limit", "Median", "Longest", "Memory", "Peak", "CPU use")
CHILD_HEADER = ("Child", "State", "Its jobs")


class Use(NamedTuple):
    """A cell that says how much of a request was used."""

    text: str
    share: float | None
    has_limit: bool = True


def describe(report: Report) -> str:
    sizes = {"node": report.nodes, "core": report.total.get(CORE), "GPU": report.total.get(GPU)}
    machine = ", ".join(f"{n:,g} {noun}{'s' * (n != 1)}" for noun, n in sizes.items() if n)
    scheduler = report.scheduler.rpartition("/")[2]
    tense = "has" if report.state in ("ended", "crashed") else "is"
    text = f"{machine}, scheduled by {scheduler}. The instance {tense} {report.state}."
    if report.started_at is None:
        return f"{text} It has no jobs."
    began = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(report.started_at))
    return f"{text} Its first job came at {began}."


def figures(report: Report) -> Iterator[tuple[str, str]]:
    """Each value with its meaning."""
    for state, count in report.elements.items():
        if count:
            yield f"{count:,}", state
    if report.purged:
        yield f"{report.purged:,}", "purged and left out"
    if report.reruns:
        yield f"{report.reruns:,}", "reruns"
    if report.wait:
        yield format_duration(report.makespan), "makespan"
        yield format_duration(report.wait.median), "median wait"
        for pool, noun in (CORE, "cores"), (GPU, "GPUs"):
            if pool in report.utilization:
                yield f"{report.utilization[pool]:.0%}", f"{noun} held"


def cause_heading(failure: Failure) -> str:
    return _times(failure.count, failure.cause)


def sample_note(failure: Failure) -> str | None:
    if not failure.unread:
        return None
    return (
        f"Output was read of a random {failure.count - failure.unread:,} of these. "
        f"The counts below leave out the other {failure.unread:,}."
    )


def group_heading(failure: Failure, group: Group) -> str | None:
    if group.message is None and group.count == failure.count:
        return None
    return _times(group.count, group.message or "(no error message)")


def _times(count: int, what: str) -> str:
    return f"{count:,} \N{MULTIPLICATION SIGN} {what}"


def members(group: Group) -> str | None:
    if group.count == 1:
        return None
    more = group.count - len(group.jobs)
    return f"Jobs {' '.join(group.jobs)}" + f" and {more:,} more" * bool(more)


def quotation(example: Example) -> tuple[str, str]:
    """The sentence that introduces an example, and its words."""
    where = f" on {example.nodes}" if example.nodes else ""
    words = COLOUR_CODE.sub("", example.last_words or "")
    verb = "ended with:" if words else "wrote nothing."
    return f"Job {example.id} ({example.name}){where} {verb}", words


def requests_note(requests: list[Request]) -> str:
    chosen = f"The {MOST_ENTRIES} largest kinds. " if len(requests) == MOST_ENTRIES else ""
    return f"{chosen}Memory is for one task; a very small peak cannot be measured."


def request_row(request: Request) -> list[str | Use]:
    limit, memory, peak = request.time_limit, request.memory_bytes, request.max_rss_bytes
    longest = format_duration(request.run_seconds.max)
    busy = request.cpu_seconds / (request.core_seconds or 1)
    return [
        request.name,
        f"{request.runs:,}",
        format_duration(limit) if limit else "-",
        format_duration(request.run_seconds.median),
        Use(longest, request.run_seconds.max / limit if limit else None),
        format_size(memory) if memory else "-",
        Use(format_size(peak) if peak else "-", peak / memory if peak and memory else None),
        Use(f"{busy:.0%}", busy, has_limit=False),
    ]


def children_note(report: Report) -> str | None:
    if report.child_count == len(report.children):
        return None
    return f"The first {len(report.children):,} of {report.child_count:,}."


def child_rows(report: Report) -> Iterator[list[str]]:
    for child in sorted(report.children, key=lambda each: [int(n) for n in each.id.split("/")]):
        jobs = ", ".join(f"{count:,} {state}" for state, count in child.elements.items() if count)
        yield [f"{child.id} {child.name}", child.state, jobs or "none"]
