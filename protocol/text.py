"""Text that users wrote, made fit for a terminal, a page or a line of a log."""

import re

# All that a terminal obeys but tabs and line feeds, what reverses text, and what UTF-8 lacks.
# It is compiled on first use, as that would cost every command 2% of its start-up.
_CONTROL = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(text: str) -> str:
    """The text on one line, with control characters and undecodable bytes as escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escaped(each) for each in text)


def without_controls(text: str) -> str:
    """Like `printable`, for a page or a CSV file, which can hold tabs, lines and any space."""
    return text if text.isprintable() else re.sub(_CONTROL, lambda found: _escaped(found[0]), text)


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:x}"
    return character.encode("unicode_escape").decode()
