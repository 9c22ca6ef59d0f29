from collections import defaultdict
from functools import partial
from typing import Any, Literal

import click

from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import print_json, table
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_amount, format_rate


@click.command(cls=Verb)
@click.option("--format", "form", type=click.Choice(["dot", "graphml"]), help="Export the graph.")
@json_option
def resources(form: Literal["dot", "graphml"] | None, as_json: bool) -> None:
    """Show what is free, by pool, vertex and edge.

    \b
    Examples:
      nestor resources
      nestor resources --format dot | dot -Tsvg > machine.svg
    """
    if form and as_json:
        raise click.UsageError("give --format or --json, not both")
    client = instance()
    if form:
        print(client.resources(form).rstrip("\n"))
    elif as_json:
        print_json(client.resources())
    else:
        usage = client.resources()
        print("\n\n".join(filter(None, [_pools(usage), _vertices(usage), _edges(usage)])))


def _pools(usage: dict[str, Any]) -> str:
    rows = []
    for pool, total in usage["total"].items():
        free = usage["free"][pool]
        used = max(0, round(total - free - _idle_but_drained(usage, pool), 3))  # GPUs are floats
        show = format_rate if pool == "io" else partial(format_amount, total=total)
        rows.append([pool, *map(show, (used, free, total))])
    return table(("POOL", "USED", "FREE", "TOTAL"), rows)


def _idle_but_drained(usage: dict[str, Any], pool: str) -> float:
    return sum(vertex["free"].get(pool, 0) for vertex in usage["vertices"] if vertex["drained"])


def _vertices(usage: dict[str, Any]) -> str:
    """Vertices that look alike share a row, so that thousands of nodes fit on a screen."""
    alike = defaultdict(list)
    for vertex in usage["vertices"]:
        pools = ", ".join(
            f"{pool} {format_amount(vertex['free'][pool], total)}/{format_amount(total, total)}"
            for pool, total in vertex["total"].items()
        )
        notes = ", ".join(["drained"] * vertex["drained"] + list(vertex["properties"]))
        alike[vertex["type"], pools or None, notes].append(vertex["name"])
    rows = [(compress(names), *look) for look, names in alike.items()]
    return table(("VERTEX", "TYPE", "FREE/TOTAL", "NOTES"), rows)


def _edges(usage: dict[str, Any]) -> str:
    alike = defaultdict(list)
    for edge in usage["edges"]:
        if edge["bandwidth"] is not None:
            alike[edge["to"], edge["used"], edge["bandwidth"]].append(edge["from"])
    rows = [
        (compress(sources), to, format_rate(used), format_rate(bandwidth))
        for (to, used, bandwidth), sources in alike.items()
    ]
    return table(("FROM", "TO", "USED", "BANDWIDTH"), rows) if rows else ""
