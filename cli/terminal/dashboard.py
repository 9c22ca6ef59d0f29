"""One frame of `nestor top`: a glance, laid out as lines that fit a terminal of any size."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from nestor.api._requests.glance import Glance, JobGlance, instance_name
from nestor.cli.terminal.columns import Cell, Column, Row, bar, lay_out
from nestor.cli.terminal.display import STATE_COLOURS, counted, printable
from nestor.cli.terminal.throughput import Throughput
from nestor.protocol.formats.quantities import format_amount, format_duration, format_rate
from nestor.protocol.states import ACTIVE, CANCELLED, COMPLETED, FAILED, PENDING, RUNNING, TIMEOUT

_BAR_WIDTH = 20
_SIDE_BY_SIDE_WIDTH = 110
_BAR_STATES = (COMPLETED, FAILED, TIMEOUT, CANCELLED)
_NOUNS = {"core": "core", "gpu": "GPU", "node": "node"}
_JOB_COLUMNS = (
    Column(),
    Column(least=10, most=24),
    Column(least=15, most=34, dropped_below=96),
    Column(right=True, dropped_below=50),
    Column(least=12),
)
_GAUGE_COLUMNS = (Column(least=10, most=32), Column(dropped_below=50), Column(least=8))


class _Section(NamedTuple):
    heading: Sequence[str]
    rows: list[Row]
    unlisted: int = 0  # more that the glance left out

    def cut(self, lines: int) -> list[Row]:
        """As a heading and rows on so many lines, the heading saying how many are hidden."""
        if lines < 2:
            return []
        title, _, *rest = self.heading
        hidden = max(len(self.rows) - (lines - 1), 0) + self.unlisted
        more = f"{hidden:,} more" if hidden else ""
        heading = [Text(title, "bold"), *(Text(cell, "dim") for cell in (more, *rest))]
        return [heading, *self.rows[: lines - 1]]


def draw(
    glance: Glance, throughput: Throughput, width: int, height: int | None, notice: str = ""
) -> list[Text]:
    """With no height, all that the glance holds."""
    top = [_title(glance), _totals(glance, throughput)]
    if trouble := notice or _trouble(glance.info):
        top.insert(1, Text(printable(trouble), "bold yellow"))
    waiting = list(_all_waiting(glance))
    sections = [
        _jobs(
            "RUNNING",
            "HOLDS",
            "TIME",
            list(_tree(glance, throughput)),
            glance.jobs[RUNNING],
            glance.running,
        ),
        _jobs("QUEUE", "ASKS FOR", "WAITED", waiting, glance.jobs[PENDING], glance.queue),
        _Section(["ENDED", "", "", "TIME", ""], [_ended(job) for job in glance.ended]),
    ]
    room = (height or 10**6) - len(top)
    gauges = _gauges(glance, width, room // 3 if room > 12 else (room - 4) // 2)
    gap = [Text()] * (room > 12)
    lines = top + (gap + gauges if gauges else [])
    wanted = [len(gap) + 1 + len(each.rows) if each.rows else 0 for each in sections]
    room = (height or 10**6) - len(lines)
    # Active jobs come first, but the latest to end keep a few lines of a large screen.
    kept = min(wanted[2], room // 5 if room >= 20 else 0)
    shares = _share(wanted[:2], room - kept)
    rows: list[Row] = []
    for section, share in zip(sections, [*shares, room - sum(shares)], strict=True):
        if section.rows and (shown := section.cut(share - len(gap))):
            rows += [[]] * len(gap) + shown
    lines += lay_out(_JOB_COLUMNS, rows, width)
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _share(wanted: Sequence[int], room: int) -> list[int]:
    """Halves, unless one of the two wants less."""
    first = min(wanted[0], max(room - wanted[1], room - room // 2))
    return [first, min(wanted[1], room - first)]


def _title(glance: Glance) -> Text:
    info = glance.info
    facts = [info["state"]]
    if glance.is_live:
        facts[0] += f" for {_duration(glance.at - info['started_at'])}"
        if info["end_time"]:
            facts.append(f"{_duration(info['end_time'] - glance.at)} left")
    facts += [counted(len(info["nodes"]), "node"), info["scheduler"].rpartition("/")[2]]
    name = printable(instance_name(info))
    return Text.assemble((name, "bold"), "  ", printable(", ".join(facts)))


def _trouble(info: dict[str, Any]) -> str:
    out_of_use = {"lost": info["lost_nodes"], "drained": info["drained"]}
    notes = [f"{counted(len(nodes), 'node')} {why}" for why, nodes in out_of_use.items() if nodes]
    return "; ".join(filter(None, [info["health"], *notes]))


def _totals(glance: Glance, throughput: Throughput) -> Text:
    rate = throughput.of("")
    line = _tally(glance.elements) if any(glance.elements.values()) else Text("no jobs yet", "dim")
    return Text.assemble(line, f"; {_rate(rate)}" if rate else "")


def _tally(counts: dict[str, int]) -> Text:
    return Text(", ").join(
        Text(f"{count:,} {state}", STATE_COLOURS.get(state, ""))
        for state, count in counts.items()
        if count
    )


def _gauges(glance: Glance, width: int, lines: int) -> list[Text]:
    """The pools, and as many of the fullest edges as there is room for."""
    beside = width >= _SIDE_BY_SIDE_WIDTH and bool(glance.edges)
    if not glance.is_live or lines < 1:
        return []
    pools = [
        _gauge(pool, total - glance.free[pool], total, pool)
        for pool, total in sorted(glance.total.items(), key=lambda pair: _pool_rank(pair[0]))
        if total and not (pool == "io" and glance.edges and not beside)
    ][: lines if beside or not glance.edges else max(lines // 2, lines - len(glance.edges), 1)]
    room = lines if beside else lines - len(pools)
    room -= room > 2 and glance.edge_count > room
    by_share = sorted(glance.edges, key=lambda edge: -edge["used"] / edge["bandwidth"])[:room]
    edges = [
        _gauge(f"{edge['from']} -> {edge['to']}", edge["used"], edge["bandwidth"], "io")
        for edge in glance.edges
        if edge in by_share
    ]
    hidden = glance.edge_count - len(edges)
    more = [Text(f"and {counted(hidden, 'edge')}, none fuller", "dim")] if hidden and edges else []
    if not beside:
        return (lay_out(_GAUGE_COLUMNS, pools + edges, width) + more)[:lines]
    left = lay_out(_GAUGE_COLUMNS, pools, width // 2 - 3)
    indent = max((line.cell_len for line in left), default=0) + 3
    right = (lay_out(_GAUGE_COLUMNS, edges, width - indent) + more)[:lines]
    left += [Text() for _ in right[len(left) :]]
    for line, neighbour in zip(left, right, strict=False):
        line.truncate(indent, pad=True)
        line.append(neighbour)
    return left


def _pool_rank(pool: str) -> int:
    return {"core": 0, "gpu": 1, "memory": 2, "io": 4}.get(pool, 3)


def _gauge(label: str, used: float, total: float, pool: str) -> Row:
    amounts = (format_rate(x) if pool == "io" else format_amount(x, total) for x in (used, total))
    colour = "yellow" if pool == "io" and used >= 0.9 * total else "cyan"
    return [label, bar([(used / total, colour)], _BAR_WIDTH), " of ".join(amounts)]


def _jobs(
    title: str, resources: str, time: str, rows: list[Row], count: int, listed: Sequence[JobGlance]
) -> _Section:
    return _Section([title, "", resources, time, ""], rows, max(count - len(listed), 0))


def _tree(glance: Glance, throughput: Throughput, trunk: str | None = None) -> Iterator[Row]:
    """Children and arrays first, as each stands for much work."""
    jobs = sorted(glance.running, key=lambda job: not (job.counts or job.is_child))
    for job in jobs:
        fork, stem = ("└─ ", "   ") if job is jobs[-1] else ("├─ ", "│  ")
        label = Text.assemble(("" if trunk is None else trunk + fork, "dim"), job.id)
        age = glance.at - (job.started_at or glance.at)
        yield [label, job.name, _resources(job), _duration(age), _progress(job, age, throughput)]
        if job.child:
            yield from _tree(job.child, throughput, "" if trunk is None else trunk + stem)


def _progress(job: JobGlance, age: float, throughput: Throughput) -> Cell:
    if job.counts:
        return _elements(job.counts, throughput.of(job.id))
    if job.child:
        child, cores = job.child, job.child.total.get("core", 0)
        busy = f"{cores - child.free.get('core', 0):,g} of {counted(int(cores), 'core')} busy"
        if not any(child.elements.values()):
            return f"a child with no jobs yet; {busy}"
        return Text.assemble(
            _elements(child.elements, throughput.of(f"{job.id}/")), (f"; {busy}", "dim")
        )
    limit = f", limit {format_duration(job.time_limit)}" if job.time_limit else ""
    is_close = job.time_limit and age > 0.9 * job.time_limit
    kind = "a child " if job.is_child else ""
    return Text.assemble(
        (printable(f"{kind}on {job.nodes}"), "dim"), (limit, "yellow" if is_close else "dim")
    )


def _elements(counts: dict[str, int], rate: float | None) -> Text:
    size, left = sum(counts.values()), sum(counts[state] for state in ACTIVE)
    parts = [(counts[state] / size, STATE_COLOURS[state]) for state in _BAR_STATES]
    text = Text.assemble(bar(parts, _BAR_WIDTH // 2), f" {size - left:,}/{size:,}")
    if rate and left:
        text.append(f", {_rate(rate)}, {_duration(left / rate)} left")
    if bad := counts[FAILED] + counts[TIMEOUT]:
        text.append(", ").append(f"{bad:,} failed", STATE_COLOURS[FAILED])
    return text


def _all_waiting(glance: Glance) -> Iterator[Row]:
    for job in glance.queue:
        why = [job.reason or ""]
        if job.counts:
            why[0] = f"{job.counts[PENDING]:,} of {sum(job.counts.values()):,}: {why[0]}"
        if job.expected_start and job.expected_start > glance.at and "begins in" not in why[0]:
            why.append(f"expected in {_duration(job.expected_start - glance.at)}")
        yield [
            job.id,
            job.name,
            _resources(job),
            _duration(glance.at - job.submitted_at),
            "; ".join(why),
        ]
    for job in glance.running:
        if job.child:
            yield from _all_waiting(job.child)


def _ended(job: JobGlance) -> Row:
    took = (
        format_duration(max(job.ended_at - job.started_at, 0))
        if job.started_at and job.ended_at
        else ""
    )
    outcome = _tally(job.counts) if job.counts else Text(job.state, STATE_COLOURS[job.state])
    return [
        job.id,
        job.name,
        "",
        took,
        Text.assemble(outcome, printable(f": {job.reason}" if job.reason else "")),
    ]


def _resources(job: JobGlance) -> str:
    def describe(pool: str, amount: float) -> str:
        if pool in _NOUNS:
            return f"{amount:,g} {_NOUNS[pool]}{'s' * (amount > 1)}"
        text = format_rate(amount) if pool == "io" else format_amount(amount, amount)
        return text if pool in ("io", "memory") else f"{text} {pool}"

    pools = sorted(job.resources, key=_pool_rank)
    return ", ".join(describe(pool, job.resources[pool]) for pool in pools)


def _duration(seconds: float) -> str:
    return format_duration(max(round(seconds), 0))


def _rate(per_second: float) -> str:
    for unit, seconds in ("s", 1), ("min", 60), ("h", 3600):
        if (rate := per_second * seconds) >= 1 or unit == "h":
            break
    return f"{rate:,.{int(rate < 10)}f}/{unit}"
