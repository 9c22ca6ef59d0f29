"""Copies the output of jobs to this process's own streams, byte for byte."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import click

from nestor.api import Output
from nestor.cli.display import say

_LONGEST_LINE_BYTES = 64 * 2**10

label_option = click.option(
    "-l", "--label", is_flag=True, help="Begin each line with its rank, and element if any."
)


def both_streams() -> dict[str, BinaryIO]:
    return {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}


def copy_output(pieces: Iterable[Output], files: Mapping[str, BinaryIO], *, label: bool) -> None:
    for piece in _labelled(pieces) if label else pieces:
        if piece.stream == "notice":
            say(piece.data.decode(errors="replace").strip())
        elif file := files.get(piece.stream):
            file.write(piece.data)
            file.flush()


def _labelled(pieces: Iterable[Output]) -> Iterator[Output]:
    """Whole lines only, so that those of different tasks never mix."""
    unfinished: dict[Output, bytes] = {}
    for piece in pieces:
        if piece.stream == "notice":
            yield piece
            continue
        source = piece._replace(data=b"")
        *lines, rest = (unfinished.pop(source, b"") + piece.data).split(b"\n")
        if len(rest) > _LONGEST_LINE_BYTES:
            lines.append(rest)
        elif rest:
            unfinished[source] = rest
        yield _with_label(source, lines)
    for source, rest in unfinished.items():
        yield _with_label(source, [rest])


def _with_label(source: Output, lines: list[bytes]) -> Output:
    element = f"{source.job} " if "_" in source.job else ""
    label = f"{element}{source.rank}: ".encode()
    return source._replace(data=b"".join(label + line + b"\n" for line in lines))
