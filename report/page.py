"""A report as one self-contained page."""

from collections.abc import Iterator

from nestor.protocol.states import FAILED, TIMEOUT
from nestor.report import wording
from nestor.report.failures import Failure, Group
from nestor.report.html import (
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
from nestor.report.requests import Request
from nestor.report.summary import Report
from nestor.report.timeline import LARGE_ARRAY
from nestor.resources.allocation import CORE, IO

_QUANTILES = 1000
_MOST_POOLS = 6


def report_page(report: Report) -> str:
    """With no script, and nothing to fetch."""
    return page(
        f"Run of {report.name}",
        tag("p", wording.describe(report)),
        tag("div", *_figures(report), class_="figures"),
        *_failures(report.failures),
        *_requests(report.requests),
        *_charts(report),
        *_children(report),
    )


def _figures(report: Report) -> Iterator[Html]:
    for value, meaning in wording.figures(report):
        look = "bad" if meaning in (FAILED, TIMEOUT) else ""
        yield tag("div", tag("b", value), meaning, class_=look)


def _failures(failures: list[Failure]) -> Iterator[Html]:
    if failures:
        yield tag("h2", "Failures by cause")
    for failure in failures:
        heading = tag("h3", wording.cause_heading(failure))
        groups = (part for group in failure.groups for part in _group(failure, group))
        yield tag("section", heading, *_note(wording.sample_note(failure)), *groups, class_="cause")


def _group(failure: Failure, group: Group) -> Iterator[Html]:
    if heading := wording.group_heading(failure, group):
        yield tag("h4", heading)
    yield from _note(wording.members(group))
    for introduction, words in map(wording.quotation, group.examples):
        yield tag("p", introduction)
        if words:
            yield tag("pre", words)


def _note(sentence: str | None) -> list[Html]:
    return [tag("p", sentence)] if sentence else []


def _requests(requests: list[Request]) -> Iterator[Html]:
    if not requests:
        return
    yield tag("h2", "Requested and used")
    note = wording.requests_note(requests)
    yield tag("p", f"{note} Bars show the share of the request that was used.")
    rows = ([*map(_cell, wording.request_row(request))] for request in requests)
    yield table(wording.REQUEST_HEADER, rows)


def _cell(cell: str | wording.Use) -> str:
    return cell if isinstance(cell, str) else meter(cell.text, cell.share, has_limit=cell.has_limit)


def _children(report: Report) -> Iterator[Html]:
    if report.children:
        yield tag("h2", "Children")
        yield from _note(wording.children_note(report))
        yield table(wording.CHILD_HEADER, wording.child_rows(report))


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
