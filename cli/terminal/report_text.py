"""A report as text for a terminal: all of the page but its charts."""

from collections.abc import Iterable, Iterator, Sequence

from nestor.cli.terminal.display import printable, table
from nestor.report import Report, wording
from nestor.report.failures import Failure


def report_text(report: Report) -> str:
    return "\n\n".join(_paragraphs(report))


def _paragraphs(report: Report) -> Iterator[str]:
    figures = ", ".join(f"{value} {meaning}" for value, meaning in wording.figures(report))
    yield _lines(0, f"Run of {report.name}", wording.describe(report), figures)
    if report.failures:
        yield "FAILURES BY CAUSE"
        yield from ("\n".join(filter(None, _failure(failure))) for failure in report.failures)
    if report.requests:
        yield _lines(0, "REQUESTED AND USED", wording.requests_note(report.requests))
        rows = (map(_cell, wording.request_row(request)) for request in report.requests)
        yield _table(wording.REQUEST_HEADER, rows)
    if report.children:
        yield _lines(0, "CHILDREN", wording.children_note(report))
        yield _table(wording.CHILD_HEADER, wording.child_rows(report))


def _failure(failure: Failure) -> Iterator[str]:
    """With one example a group, so that all causes fit on a screen or two."""
    yield _lines(0, wording.cause_heading(failure), wording.sample_note(failure))
    for group in failure.groups:
        introduction, words = wording.quotation(group.examples[0])
        yield _lines(2, wording.group_heading(failure, group))
        yield _lines(4, wording.members(group), introduction)
        yield _lines(6, *words.expandtabs().split("\n"))


def _lines(indent: int, *lines: str | None) -> str:
    return "\n".join(" " * indent + printable(line) for line in lines if line)


def _cell(cell: str | wording.Use) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell.text} ({cell.share:.0%})" if cell.has_limit and cell.share else cell.text


def _table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return table([heading.upper() for heading in header], map(list, rows))
