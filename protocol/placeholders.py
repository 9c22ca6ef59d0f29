"""`{index}`, `{alpha:.2f}` and their like, in a job's command and options.

Only the names that a job has are replaced, so the braces of awk, jq and JSON stay as they are.
`${name}` is the shell's, and `{{name}}` stands for the text `{name}`.
"""

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from nestor.protocol.errors import RefusedError

Values = Mapping[bytes, bytes]

_BRACED = re.compile(rb"(\$?)(\{{1,3})([^{}]+)(\}{1,3})")
# Narrower than Python's, so that `{item: 1}` and `{index:value}` in a program stay code.
_FORMAT = rb"[<>^]?\+?[0-9]{0,3}(?:\.[0-9]{1,2})?[dxXeEfgs]|0[0-9]{1,3}|q"


class Field(NamedTuple):
    """A placeholder as it was written."""

    name: bytes
    format: bytes = b""


def element_values(index: int, columns: Sequence[str], row: Sequence[bytes]) -> dict[bytes, bytes]:
    """What the placeholders of one element stand for. A column may take any of the other names."""
    number = b"%d" % index
    values = {b"index": number, b"item": b",".join(row) if row else number}
    if columns:
        values.update(zip(map(os.fsencode, columns), row, strict=False))
    return values


def fields(word: bytes, names: Container[bytes]) -> Iterator[Field]:
    """The placeholders that `fill` would replace."""
    for match in _BRACED.finditer(word):
        if (field := _known_field(match[3], names)) and _is_replaced(match):
            yield field


def unknown_names(word: bytes, names: Container[bytes]) -> Iterator[bytes]:
    """What stands in braces like a placeholder, and is none."""
    for match in _BRACED.finditer(word):
        if _is_replaced(match) and not _known_field(match[3], names):
            yield match[3]


def fill(word: bytes, values: Values) -> bytes:
    """In one pass, so that a value is never searched for placeholders itself."""
    if b"{" not in word:
        return word

    def replace(match: re.Match[bytes]) -> bytes:
        dollar, opening, text, closing = match.groups()
        pairs = min(len(opening), len(closing))
        field = _known_field(text, values)
        if field is None or (dollar and pairs == 1):
            return match[0]
        if pairs % 2:
            try:
                text = formatted(values[field.name], field)
            except RefusedError:  # the submitter has checked the values that it could know
                text = values[field.name]
        dropped = pairs - pairs // 2
        return dollar + opening[dropped:] + text + closing[dropped:]

    return _BRACED.sub(replace, word)


def formatted(value: bytes, field: Field) -> bytes:
    if not field.format:
        return value
    text, form = os.fsdecode(value), field.format.decode()
    if form == "q":
        import shlex

        return os.fsencode(shlex.quote(text))
    kind = str if form[-1] == "s" else float if form[-1] in "eEfg" else int
    try:
        return os.fsencode(format(kind(text), form))
    except ValueError:
        wanted = "a whole number" if kind is int else "a number" if kind is float else "text"
        written = f"{{{os.fsdecode(field.name)}:{form}}}"
        raise RefusedError(
            f"{written:.60} cannot format {text!r:.60} as {wanted}; correct one of the two"
        ) from None


def _is_replaced(match: re.Match[bytes]) -> bool:
    pairs = min(len(match[2]), len(match[4]))
    return pairs == 3 or (pairs == 1 and not match[1])


def _known_field(text: bytes, names: Container[bytes]) -> Field | None:
    if text in names:
        return Field(text)
    name, _, form = text.rpartition(b":")
    return Field(name, form) if name in names and re.fullmatch(_FORMAT, form) else None
