"""Reads Slurm's topology.conf: a tree of switches, or blocks, over named nodes."""

import re
from collections.abc import Iterator

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import count_names, expand
from nestor.protocol.formats.input_files import FilePath, naming, read_text
from nestor.resources.graph import NODE, SWITCH, Edge, ResourceGraph, Vertex

# LinkSpeed has no unit in Slurm, so it cannot serve as a bandwidth.
_KEYS = ("SwitchName", "Switches", "Nodes", "LinkSpeed", "BlockName", "BlockSizes")


def read_topology(path: FilePath) -> ResourceGraph:
    """What is listed under several switches belongs to the first, so that paths are unique."""
    with naming(path):
        types: dict[str, str] = {}
        parents: dict[str, str] = {}
        first_uses: dict[str, int] = {}  # of switches, by line
        for number, fields in _entries(read_text(path)):
            with naming(f"line {number}"):
                if set(fields) == {"blocksizes"}:
                    continue
                name = fields.get("switchname") or fields.get("blockname")
                if not name:
                    raise RefusedError("no switch is named; begin the line with SwitchName=")
                if name in types:
                    raise RefusedError(f"{name} is already a {types[name]}; use another name")
                types[name] = SWITCH if "switchname" in fields else "block"
                for node in expand(fields.get("nodes", "")):
                    if types.setdefault(node, NODE) != NODE:
                        raise RefusedError(f"{node} is a {types[node]}; list it under Switches=")
                    parents.setdefault(node, name)
                for switch in expand(fields.get("switches", "")):
                    first_uses.setdefault(switch, number)
                    parents.setdefault(switch, name)
        for switch, number in first_uses.items():
            if types.get(switch) != SWITCH:
                raise RefusedError(f"line {number}: unknown switch {switch}; add its SwitchName=")
        if NODE not in types.values():
            raise RefusedError("lists no nodes; write lines like SwitchName=s0 Nodes=node[0-7]")
        vertices = (Vertex(name, type) for name, type in types.items())
        return ResourceGraph(vertices, (Edge(child, parent) for child, parent in parents.items()))


def _entries(text: str) -> list[tuple[int, dict[str, str]]]:
    """The fields of each line. Their names are counted before any is made."""
    entries, total = [], 0
    for number, line in _lines(text):
        with naming(f"line {number}"):
            entries.append((number, fields := _fields(line)))
            total += sum(count_names(fields.get(key, "")) for key in ("nodes", "switches"))
            if total > limits.HOSTLIST_NAMES:
                raise RefusedError(f"more than {limits.HOSTLIST_NAMES:,} names; list fewer")
    return entries


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without comments, joined where they end in a backslash."""
    joined = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = line.partition("#")[0].rstrip()
        joined += line.removesuffix("\\")
        if joined and not line.endswith("\\"):
            yield number, joined
            joined = ""


def _fields(line: str) -> dict[str, str]:
    fields = {}
    for word in re.sub(r" ?= ?|, ", lambda gap: gap[0].strip(), " ".join(line.split())).split():
        key, equals, value = word.partition("=")
        if not equals or key.lower() not in map(str.lower, _KEYS):
            raise RefusedError(f"cannot read {word!r:.60}; use {'=, '.join(_KEYS)}=")
        if key.lower() in fields:
            raise RefusedError(f"{key} is given twice; write one switch a line")
        fields[key.lower()] = value.strip('"')
    return fields
