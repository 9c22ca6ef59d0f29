"""The items of an array: the lines of a file, or the rows of a table. Items stay exact bytes."""

import codecs
import csv
import io
import os
import re
from collections.abc import Collection, Sequence

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import FilePath, naming, read_bytes
from nestor.protocol.notices import warn

_SETS_UP = re.compile(
    rb"\s*(?:(?:cd|export|module|ml|source|\.|conda activate|set|ulimit)\s[^;&|]*|\w+=\S*)\s*"
)
_UNSEEN = re.compile(rb"\xc2\xa0|\xe2\x80[\x8b\xaf]")  # no-break and zero-width spaces
_DECIMAL_COMMA = re.compile(rb"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_TOTALS = (b"total", b"totals", b"sum", b"grand total")
_DELIMITERS = "\t;,"  # the least likely to be part of a column's name first
_BYTES_AS_TEXT = "latin-1"  # maps each byte to one character and back, for the csv module


def read_lines(path: FilePath) -> list[bytes]:
    """The lines that are not blank. The path `-` is standard input."""
    with naming(_label(path)):
        lines = [line for line in _content(path).splitlines() if line.strip()]
        if not lines:
            raise RefusedError("is empty; write one item a line")
    if comments := [line for line in lines if line.lstrip().startswith(b"#")]:
        _warn_of_comments(path, "line", len(comments), comments[0])
    _warn_of_spaces(path, lines)
    return lines


def read_commands(path: FilePath) -> dict[int, bytes]:
    """A file's commands by line number. A line that ends in a backslash goes on in the next."""
    commands: dict[int, list[bytes]] = {}
    unfinished = None
    with naming(_label(path)):
        for number, line in enumerate(_content(path).splitlines(), 1):
            if unfinished is None and line.strip()[:1] in (b"", b"#"):
                continue
            unfinished = unfinished or number
            goes_on = (len(line) - len(line.rstrip(b"\\"))) % 2
            commands.setdefault(unfinished, []).append(line[:-1] if goes_on else line)
            unfinished = unfinished if goes_on else None
        if not commands:
            raise RefusedError("holds no command; write one on each line")
    joined = {number: _trimmed(b"".join(lines)) for number, lines in commands.items()}
    if cut_short := [number for number, line in joined.items() if line.endswith(b"\\ ")]:
        warn(
            f"{_label(path)}: line {cut_short[0]} does not go on in the next, as a space follows "
            "its backslash; remove the space"
        )
    _warn_of_unseen(path, joined.values())
    for number, line in joined.items():
        if _SETS_UP.fullmatch(line):
            warn(
                f"{_label(path)}: line {number} has no effect on the others, as each line has a "
                "shell of its own; do it before you submit, or join it to each with &&"
            )
            break
    return joined


def _trimmed(command: bytes) -> bytes:
    """Without the blanks at its end, which mean nothing to a shell unless one is escaped."""
    trimmed = command.rstrip(b" \t")
    return command[: len(trimmed) + trimmed.endswith(b"\\")]


def _warn_of_spaces(path: FilePath, values: Sequence[bytes]) -> None:
    """Items are passed on exactly, so what cannot be seen in an editor is worth a word."""
    if padded := next((value for value in values if value != value.strip()), None):
        _warn_of_value(path, padded, "keeps the space at its start or end; remove any not meant")
    _warn_of_unseen(path, values)


def _warn_of_unseen(path: FilePath, values: Collection[bytes]) -> None:
    if _UNSEEN.search(b"\n".join(values)):
        odd = next(filter(_UNSEEN.search, values))
        _warn_of_value(path, odd, "has a space that is not a plain one; type it again")


def _warn_of_value(path: FilePath, value: bytes, advice: str) -> None:
    warn(f"{_label(path)}: {os.fsdecode(value)!r:.60} {advice}")


def _warn_of_comments(path: FilePath, unit: str, count: int, first: bytes) -> None:
    warn(
        f"{_label(path)}: every {unit} is run, even the {count:,} that begin with #, such as "
        f"{os.fsdecode(first)!r:.40}; remove any that are comments"
    )


def read_rows(path: FilePath) -> tuple[list[str], list[list[bytes]]]:
    """The column names and the rows. The header shows whether tabs, `;` or `,` separate them."""
    with naming(_label(path)):
        records = _records(_content(path).decode(_BYTES_AS_TEXT))
        if len(records) < 2:
            raise RefusedError("has no rows; write the column names, then one row a line")
        (header_line, header), *body = records
        with naming(f"line {header_line}"):
            names = _column_names(header)
        # Spreadsheets save columns that were once touched, though nothing is in them.
        named = [column for column, name in enumerate(names) if name]
        unnamed = [column for column, name in enumerate(names) if not name]
        for line, cells in body:
            if len(cells) <= named[-1] or any(cells[len(names) :]):
                raise RefusedError(
                    f"line {line} has {len(cells)} values, but the header in line {header_line} "
                    f"has {named[-1] + 1}; give one for each column, and quote any with a separator"
                )
            for column in unnamed[: len(cells)]:
                if any(cells[column : column + 1]):
                    raise RefusedError(
                        f"line {line} has a value in column {column + 1}, which has no name; "
                        f"name it in line {header_line}, the header"
                    )
        rows = [[cells[column] for column in named] for _, cells in body]
    if comments := [row[0] for row in rows if row[0].startswith(b"#")]:
        _warn_of_comments(path, "row", len(comments), comments[0])
    if len(rows) > 1 and rows[-1][0].strip(b" :").lower() in _TOTALS:
        _warn_of_value(path, rows[-1][0], "begins the last row, which is run too; remove any total")
    values = [cell for row in rows for cell in row]
    if number := next((v for v in values if b"," in v and _DECIMAL_COMMA.fullmatch(v)), None):
        _warn_of_value(path, number, "is passed on with its comma; most programs need a point")
    _warn_of_spaces(path, values)
    return [names[column] for column in named], rows


def _label(path: FilePath) -> object:
    return "standard input" if str(path) == "-" else path


def _content(path: FilePath) -> bytes:
    content = read_bytes(0 if str(path) == "-" else path, limits.MESSAGE_BYTES)
    if (position := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, position) + 1
        raise RefusedError(f"line {line} has a NUL byte, which no argument can; save it as UTF-8")
    return content.removeprefix(codecs.BOM_UTF8)


def _records(text: str) -> list[tuple[int, list[bytes]]]:
    """The records that are not blank, each with the line that it starts in."""
    hint = re.match(r"sep=([^\r\n\"])(?=[\r\n])", text)  # Excel's way to name the delimiter
    text = text[hint.end() :] if hint else text
    header = re.match(r'(?>"[^"]*"|[^"\r\n])*+', text.lstrip(" \r\n" + _DELIMITERS))
    unquoted = re.sub(r'"[^"]*"', "x", header[0]) if header else ""
    delimiter = hint[1] if hint else next((d for d in _DELIMITERS if d in unquoted), ",")
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        skipinitialspace=f"{delimiter} " in unquoted,
        strict=True,
    )
    records = []
    line = 1
    try:
        for record in reader:
            cells = [cell.encode(_BYTES_AS_TEXT) for cell in record]
            if any(map(bytes.strip, cells)):
                records.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise RefusedError(
            f'line {line}: {error}; close each quote, and write one inside a value as ""'
        ) from None
    return records


def _column_names(header: list[bytes]) -> list[str]:
    try:
        names = [cell.decode().strip() for cell in header]
    except UnicodeDecodeError:
        raise RefusedError("the header is not UTF-8; save the file as UTF-8") from None
    if not any(names):
        raise RefusedError("the header names no column; write the names first")
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise RefusedError(f"two columns are called {name!r:.60}; rename one")
        seen.add(name)
    return names
