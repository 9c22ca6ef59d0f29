"""Copies the output of jobs to this process's own streams: byte for byte, or line by line."""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from heapq import merge
from operator import itemgetter
from typing import BinaryIO

import click

from nestor.api import Output
from nestor.cli.terminal.display import printable, say

_LONGEST_LINE_BYTES = 64 * 2**10

label_option = click.option(
    "-l", "--label", is_flag=True, help="Begin each line with its rank, and element if any."
)


def both_streams() -> dict[str, BinaryIO]:
    return {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}


def copy_output(
    pieces: Iterable[Output], files: Mapping[str, BinaryIO], *, label: bool, with_ids: bool = False
) -> None:
    """A label names the rank and any element. `with_ids` has it name a plain job too."""
    for piece in _labelled(pieces, with_ids) if label else pieces:
        if piece.stream == "notice":
            say(piece.data.decode(errors="replace").strip())
        elif file := files.get(piece.stream):
            file.write(piece.data)
            file.flush()


def copy_with_heading(
    heading: str, pieces: Iterable[Output], files: Mapping[str, BinaryIO]
) -> None:
    """The heading goes to stdout, and also to stderr if that leads elsewhere and gets output."""

    def lines() -> Iterator[Output]:
        lacks_heading = "stdout" in files and not os.path.sameopenfile(1, 2)
        for piece in _whole_lines(pieces):
            if lacks_heading and piece.stream == "stderr":
                lacks_heading = False
                yield piece._replace(data=banner)
            yield piece

    banner = f"==> {printable(heading)} <==\n".encode()
    sys.stdout.buffer.write(banner)
    sys.stdout.buffer.flush()
    copy_output(lines(), files, label=False)


def last_lines(pieces: Iterable[Output], count: int) -> Iterator[Output]:
    """So many lines of each stream of one element, in the order in which they came."""
    kept: defaultdict[str, deque[tuple[int, Output]]] = defaultdict(partial(deque, maxlen=count))
    for place, piece in enumerate(_whole_lines(pieces)):
        if piece.stream == "notice":
            yield piece
            continue
        for line in piece.data[:-1].rsplit(b"\n", count)[-count:]:
            kept[piece.stream].append((place, piece._replace(data=line + b"\n")))
    for _, line_piece in merge(*kept.values(), key=itemgetter(0)):
        yield line_piece


def _whole_lines(pieces: Iterable[Output]) -> Iterator[Output]:
    """Pieces that each end with a line feed, so that the lines of different tasks never mix."""
    unfinished: dict[Output, bytes] = {}
    for piece in pieces:
        if piece.stream == "notice":
            yield piece
            continue
        source = piece._replace(data=b"")
        lines, line_feed, rest = (unfinished.pop(source, b"") + piece.data).rpartition(b"\n")
        if line_feed:
            yield source._replace(data=lines + line_feed)
        if len(rest) > _LONGEST_LINE_BYTES:
            yield source._replace(data=rest + b"\n")
        elif rest:
            unfinished[source] = rest
    for source, rest in unfinished.items():
        yield source._replace(data=rest + b"\n")


def _labelled(pieces: Iterable[Output], with_ids: bool) -> Iterator[Output]:
    for piece in _whole_lines(pieces):
        if piece.stream == "notice":
            yield piece
            continue
        job = f"{piece.job} " if with_ids or "_" in piece.job else ""
        label = f"{job}{piece.rank}: ".encode()
        lines = piece.data[:-1].split(b"\n")
        yield piece._replace(data=b"".join(label + line + b"\n" for line in lines))
