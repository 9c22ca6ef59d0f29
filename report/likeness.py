"""Which messages tell of the same error, though their numbers, paths and addresses differ."""

import re

_WORD = re.compile(r"""([^\s'"`()\[\]{}<>,:;=]+)""")
_VARYING_WORD = re.compile(
    r".*/.*|.+\.[a-z][a-z0-9]{0,4}\.?|[-+]?(?i:nan|inf)\.?"  # a path, a file, a number
    r"|Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
)
_NUMBER = re.compile(
    r"0x[0-9a-fA-F]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4,12})+|\b(?=[a-f]*\d)[0-9a-f]{6,}\b"
    r"|[-+]?\.?\d[\d.]*(?:[eEdD][-+]?\d+)?"
)
_SEVERAL = re.compile(r"#(?:[ ,]*#)+")
_SIZE_UNIT = re.compile(r"(?<=#) ?[kKMGTP]i?B\b")


def pattern(message: str) -> str:
    """The message with `#` for all that may differ from one run to the next."""
    text = _WORD.sub(lambda word: "#" if _VARYING_WORD.fullmatch(word[0]) else word[0], message)
    return _SEVERAL.sub("#", _SIZE_UNIT.sub("", _NUMBER.sub("#", text)))


def in_common(first: str, second: str) -> str:
    """Of two messages with one pattern: their words, with `#` only where they do differ."""
    if first == second:
        return first
    ours, theirs = _WORD.split(first), _WORD.split(second)
    if len(ours) != len(theirs):
        return pattern(second)
    return "".join(map(_shared, ours, theirs))


def _shared(first: str, second: str) -> str:
    if first == second:
        return first
    return masked if (masked := pattern(first)) == pattern(second) else "#"
