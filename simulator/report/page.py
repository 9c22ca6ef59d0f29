"""A report as one self-contained page."""

import re
import time
from collections.abc import Iterator, Mapping

from nestor.protocol.quantities import format_duration, format_size
from nestor.protocol.states import FAILED, TIMEOUT
from nestor.resources.allocation import CORE, GPU, IO
from nestor.simulator.page import (
    Html,
    amounts_chart,
    gantt_chart,
    gantt_legend,
    meter,
    page,
    table,
    tag,
    waits_chart,
)
from nestor.simulator.report.failures import Failure
from nestor.simulator.report.requests import MOST_ENTRIES, Request
from nestor.simulator.report.summary import Report
from nestor.simulator.report.timeline import LARGE_ARRAY

_QUANTILES = 1000
_MOST_POOLS = 6
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def report_page(report: Report) -> str:
    """With no script, and nothing to fetch."""
    return page(
        f"Run of {report.name}",
        tag("p", _describe(report)),
        tag("div", *_figures(report), class_="figures"),
        *_failures(report.failures),
        *_requests(report.requests),
        *_charts(report),
        *_children(report),
    )


def _describe(report: Report) -> str:
    sizes = {"node": report.nodes, "core": report.total.get(CORE), "GPU": report.total.get(GPU)}
    machine = ", ".join(f"{n:,g} {noun}{'s' * (n != 1)}" for noun, n in sizes.items() if n)
    scheduler = report.scheduler.rpartition("/")[2]
    tense = "has" if report.state in ("ended", "crashed") else "is"
    text = f"{machine}, scheduled by {scheduler}. The instance {tense} {report.state}."
    if report.started_at is None:
        return f"{text} It has no jobs."
    began = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(report.started_at))
    return f"{text} Its first job came at {began}."


def _figures(report: Report) -> Iterator[Html]:
    def figure(value: str, meaning: str, is_bad: bool = False) -> Html:
        return tag("div", tag("b", value), meaning, class_="bad" if is_bad else "")

    for state, count in report.elements.items():
        if count:
            yield figure(f"{count:,}", state, is_bad=state in (FAILED, TIMEOUT))
    if report.purged:
        yield figure(f"{report.purged:,}", "purged and left out")
    if report.reruns:
        yield figure(f"{report.reruns:,}", "reruns")
    if report.wait:
        yield figure(format_duration(report.makespan), "makespan")
        yield figure(format_duration(report.wait.median), "median wait")
        for pool, noun in (CORE, "cores"), (GPU, "GPUs"):
            if pool in report.utilization:
                yield figure(f"{report.utilization[pool]:.0%}", f"{noun} held")


def _failures(failures: list[Failure]) -> Iterator[Html]:
    if failures:
        yield tag("h2", "Failures by cause")
    for failure in failures:
        parts = [tag("h3", f"{failure.count:,} \N{MULTIPLICATION SIGN} {failure.cause}")]
        for example in failure.examples:
            where = f" on {example.nodes}" if example.nodes else ""
            words = _COLOUR_CODE.sub("", example.last_words or "")
            verb = "ended with:" if words else "wrote nothing."
            parts.append(tag("p", f"Job {example.id} ({example.name}){where} {verb}"))
            parts += [tag("pre", words)] * bool(words)
        yield tag("section", *parts, class_="cause")


def _requests(requests: list[Request]) -> Iterator[Html]:
    if not requests:
        return
    yield tag("h2", "Requested and used")
    chosen = f"The {MOST_ENTRIES} largest kinds. " if len(requests) == MOST_ENTRIES else ""
    yield tag(
        "p",
        f"{chosen}Bars show the share of the request that was used. Memory is for one task; "
        "a very small peak cannot be measured.",
    )
    header = ("Name", "Runs", "Time limit", "Median", "Longest", "Memory", "Peak", "CPU use")
    yield table(header, map(_request_row, requests))


def _request_row(request: Request) -> list[str]:
    limit, memory, peak = request.time_limit, request.memory_bytes, request.max_rss_bytes
    longest = format_duration(request.run_seconds.max)
    busy = request.cpu_seconds / (request.core_seconds or 1)
    return [
        request.name,
        f"{request.runs:,}",
        format_duration(limit) if limit else "-",
        format_duration(request.run_seconds.median),
        meter(longest, request.run_seconds.max / limit if limit else None),
        format_size(memory) if memory else "-",
        meter(format_size(peak) if peak else "-", peak / memory if peak and memory else None),
        meter(f"{busy:.0%}", busy, has_limit=False),
    ]


def _children(report: Report) -> Iterator[Html]:
    if not report.children:
        return
    yield tag("h2", "Children")
    if report.child_count > len(report.children):
        yield tag("p", f"The first {len(report.children):,} of {report.child_count:,}.")
    children = sorted(report.children, key=lambda child: [int(n) for n in child.id.split("/")])
    rows = ([f"{c.id} {c.name}", c.state, _tally(c.elements)] for c in children)
    yield table(("Child", "State", "Its jobs"), rows)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _charts(report: Report) -> Iterator[Html]:
    if report.wait is None:
        return
    timeline = report.timeline
    end, longest = timeline.seconds, report.wait.max
    yield tag("h2", "Schedule")
    yield tag(
        "p",
        "Point at a job for its name. "
        f"An array of more than {LARGE_ARRAY} elements is one bar, as high as its mean.",
    )
    yield gantt_legend(longest)
    bars, title = timeline.bars(), "Cores over time"
    if len(bars) < timeline.bar_count:
        title += f" (the largest {len(bars):,} of {timeline.bar_count:,} runs)"
    yield gantt_chart(title, bars, int(report.total.get(CORE, 1)), 0, end, longest)
    yield tag("h2", "Utilization")
    pools = [pool for pool, share in report.utilization.items() if share][:_MOST_POOLS]
    capacities = {pool: timeline.capacity(pool, report.total[pool]) for pool in pools}
    shares = {
        "io, as asked for" if pool == IO else pool: [
            (start, stop, amount / capacities[pool])
            for start, stop, amount in timeline.held[pool].spans()
        ]
        for pool in pools
    }
    yield amounts_chart("Share held by running jobs", shares, end, total=1)
    yield tag("h2", "Waits")
    waits = timeline.waits.quantiles((at + 1) / _QUANTILES for at in range(_QUANTILES))
    label = "from submission to the first start"
    yield waits_chart("Share of jobs that waited at most so long", {label: waits})
    yield amounts_chart("Jobs waiting", {label: timeline.waiting.spans()}, end)
