"""Builds HTML in which every string is text, unless it was itself built here."""

from collections.abc import Collection, Iterable, Sequence
from html import escape

from nestor.protocol.text import without_controls

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5c6675; --line: #dde1e7; --paper: #fff;
  --shade: #f3f5f8; --bad: #b3261e; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --soft: #9aa4b2; --line: #343b46; --paper: #14181e;
    --shade: #1e242d; --bad: #f2857e; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1000px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem; }
h3 { font-size: 1rem; margin: 1rem 0 0; }
h4 { font-size: .95rem; margin: .7rem 0 0; }
p, li { color: var(--soft); margin: .2rem 0; }
.table { overflow-x: auto; margin-top: 1.2rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; min-width: 50%; }
th, td { padding: .2rem .8rem; border-bottom: 1px solid var(--line); text-align: right;
  white-space: nowrap; }
tr > :first-child { text-align: left; padding-left: 0; }
.best { font-weight: 700; }
.figures { display: flex; flex-wrap: wrap; gap: .8rem 2.2rem; margin: 1.4rem 0; }
.figures b { display: block; font-size: 1.5rem; line-height: 1.2; color: var(--ink); }
.figures div { color: var(--soft); }
.figures .bad b { color: var(--bad); }
.cause { border-left: 3px solid var(--bad); padding-left: .9rem; }
pre { font: 13px/1.4 ui-monospace, monospace; background: var(--shade); border-radius: 4px;
  margin: .2rem 0 .6rem; padding: .5rem .7rem; white-space: pre-wrap; }
.meter { width: 56px; height: 8px; margin-left: .5rem; background: var(--line); fill: #0072b2; }
.meter.absent { visibility: hidden; }
.meter.over { fill: var(--bad); }
.legend span { margin-right: 1.2rem; display: inline-block; }
.legend svg { width: 22px; height: 10px; margin-right: .35rem; }
.chart { width: 100%; height: auto; display: block; }
.chart text { fill: var(--soft); font-size: 12px; }
.grid { stroke: var(--line); }
.job rect { stroke: var(--paper); stroke-width: .4; }
.job:hover rect { fill: var(--ink); }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Html(str):
    """Markup, which is not escaped again."""


def tag(name: str, *children: str, **attributes: str | float) -> Html:
    """An element. In the name of an attribute `_` stands for `-`, and is dropped at the end."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for key, value in attributes.items()
    )
    content = "".join(each if isinstance(each, Html) else _text(each) for each in children)
    return Html(f"<{name}{settings}>{content}</{name}>")


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], bold: Collection[tuple[int, int]] = ()
) -> Html:
    """`bold` holds pairs of a row and a column."""
    body = (
        tag(
            "tr",
            *(
                tag("td", cell, class_="best") if (row, column) in bold else tag("td", cell)
                for column, cell in enumerate(cells)
            ),
        )
        for row, cells in enumerate(rows)
    )
    head = tag("tr", *(tag("th", cell) for cell in header))
    return tag("div", tag("table", head, *body), class_="table")


def meter(text: str, share: float | None, *, has_limit: bool = True) -> Html:
    """A figure, and beside it a small bar, or room for one. It turns red at a limit."""
    if share is None:
        return tag("span", text, tag("svg", class_="meter absent"))
    filled = tag("rect", width=f"{min(share, 1):.1%}", height="100%")
    look = "meter over" if has_limit and share >= 1 else "meter"
    return tag("span", text, tag("svg", filled, class_=look))


def page(title: str, *sections: Html) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"{tag('title', title)}<style>{_STYLE}</style></head>\n"
        f"{tag('body', tag('h1', title), *sections)}</html>\n"
    )


def _text(text: str) -> str:
    return escape(without_controls(text))


def _value(value: str | float) -> str:
    return _text(value) if isinstance(value, str) else f"{round(value, 2):g}"
