"""Reads a trace of any supported kind. The content tells the kind, so any name will do."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import FilePath, naming
from nestor.protocol.formats.quantities import parse_amount, parse_rate
from nestor.resources.graph import ResourceGraph
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.batsim import read_batsim
from nestor.simulator.readers.foreign import describe_foreign
from nestor.simulator.readers.instance import read_instance
from nestor.simulator.readers.json_fields import parse_json
from nestor.simulator.readers.swf import read_swf
from nestor.simulator.readers.wfformat import read_wfformat
from nestor.simulator.trace import Trace
from nestor.storage.state_dir import parse_uri

if TYPE_CHECKING:
    import networkx

_GZIP_MAGIC = b"\x1f\x8b"


def read_trace(
    path: FilePath,
    *,
    machine: "FilePath | networkx.DiGraph[str] | ResourceGraph | None" = None,
    cores: int | None = None,
    resources: Mapping[str, int | str] | None = None,
    io: int | str | None = None,
) -> Trace:
    """Read Standard Workload Format, Batsim JSON or WfFormat, plain or gzip, or a state directory.

    The options replace or add to the machine that the trace describes.
    """
    if machine is not None and not isinstance(machine, ResourceGraph):
        from nestor.resources.machine import read_machine  # imports pydantic, which is slow

        machine = read_machine(machine)
    pools = {pool: parse_amount(str(amount)) for pool, amount in (resources or {}).items()}
    rate = parse_rate(io, bare=False) if isinstance(io, str) else io
    choice = MachineChoice(machine, cores, pools, rate)
    state_dir, hint = parse_uri(os.fspath(path))
    with naming(path):
        if os.path.isdir(state_dir.path):
            return read_instance(state_dir, hint, choice)
        return _read_file(Path(path), choice)


def _read_file(path: Path, choice: MachineChoice) -> Trace:
    try:
        with open(path, "rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MAGIC) else file
            # Old logs have Latin-1 in their comments, which is no reason to refuse them.
            text = io.TextIOWrapper(content, "utf-8-sig", errors="replace")
            start = text.read(limits.TRACE_LINE_CHARACTERS)
            try:
                return _read_text(path.name, start, text, choice)
            except RefusedError as error:
                raise RefusedError(describe_foreign(start) or str(error)) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise RefusedError(f"is a damaged gzip file ({error}); fetch it again") from None
    except OSError as error:
        raise RefusedError(f"cannot be read ({error.strerror}); check the path") from None


def _read_text(name: str, start: str, rest: TextIO, choice: MachineChoice) -> Trace:
    if "\0" in start.lstrip().partition("\n")[0]:
        raise RefusedError("is not UTF-8 text; give SWF or JSON, plain or gzip")
    if start.lstrip().startswith(("{", "[")) or name.endswith((".json", ".json.gz")):
        return _read_json(name, _whole(start, rest), choice)
    return read_swf(name, _lines(start, rest), choice)


def _whole(start: str, rest: TextIO) -> str:
    """In pieces, as a small gzip file can hold gigabytes."""
    pieces = [start]
    while piece := rest.read(limits.TRACE_LINE_CHARACTERS):
        pieces.append(piece)
        if len(pieces) * limits.TRACE_LINE_CHARACTERS > limits.TRACE_JSON_CHARACTERS:
            mebibytes = limits.TRACE_JSON_CHARACTERS // 2**20
            raise RefusedError(f"is over {mebibytes}MiB of JSON; split it")
    return "".join(pieces)


def _lines(start: str, rest: TextIO) -> Iterator[str]:
    read_line = partial(rest.readline, limits.TRACE_LINE_CHARACTERS)
    for line in chain(io.StringIO(start + read_line()), iter(read_line, "")):
        if len(line) >= limits.TRACE_LINE_CHARACTERS:
            raise RefusedError("has a line of over a million characters; give SWF or JSON")
        yield line


def _read_json(name: str, text: str, choice: MachineChoice) -> Trace:
    document = parse_json(text)
    if isinstance(document, dict) and "workflow" in document and "profiles" not in document:
        return read_wfformat(name, document, choice)
    return read_batsim(name, document, choice)
