from collections.abc import Iterator
from typing import Any

import click

from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import clock_time, print_json, table, tally
from nestor.protocol.formats.hostlist import compress


@click.command(cls=Verb)
@json_option
def info(as_json: bool) -> None:
    """Show the instance's nodes, plugins, end time and health.

    \b
    Examples:
      nestor info
      nestor --in 12 info --json
    """
    client = instance()
    facts = client.info()
    if as_json:
        print_json(facts)
    else:
        print(table((), [*_rows(facts), ("Jobs", tally(client.counts()["jobs"]) or "none")]))


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "URI", facts["uri"]
    yield "State", facts["state"]
    yield "Health", facts["health"] or "good"
    leader = f"process {facts['pid']}" if facts["pid"] else "last"
    yield "Leader", f"{leader} on {facts['host']}, epoch {facts['epoch']}"
    yield "Started", clock_time(facts["started_at"])
    yield "Ends", clock_time(facts["end_time"]) if facts["end_time"] else "no limit"
    yield "Nodes", f"{len(facts['nodes']):,}: {compress(facts['nodes'])}"
    if facts["lost_nodes"]:
        yield "Lost", compress(facts["lost_nodes"])
    for node, reason in facts["drained"].items():
        yield "Drained", f"{node}: {reason}" if reason else node
    for kind in "scheduler", "placement", "predictor":
        yield kind.capitalize(), facts[kind]
