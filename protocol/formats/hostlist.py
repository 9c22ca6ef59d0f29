"""Hostlists such as `a,b[001,003-005],x[1-2]y[3-4]`: Flux RFC 29, with Slurm's several brackets.

Order and repeats are kept. A range is padded with zeros like its lower bound, or else like the
first number in its bracket.
"""

import re
from collections.abc import Iterable
from itertools import groupby, product

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError

_NAME_CHARACTERS = 255

_Bracket = list[tuple[range, int]]  # its ranges, each with the width that its numbers are padded to


def expand(text: str) -> list[str]:
    """The names in a hostlist. Commas or white space separate its entries."""
    entries, _ = _parse(text)
    return [name for literals, brackets in entries for name in _names(literals, brackets)]


def count_names(text: str) -> int:
    """How many names `expand` would give, without making them."""
    return _parse(text)[1]


def compress(names: Iterable[str]) -> str:
    """A short hostlist that expands to exactly these names, in this order."""
    entries = []
    for stem, group in groupby(map(_split_number, names), key=lambda parts: parts[0]):
        for numbers in _brackets(number for _, number in group):
            entries.append(stem + (numbers[0] if len(numbers) == 1 else f"[{_runs(numbers)}]"))
    return ",".join(entries)


def match_hosts(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """How each name is spelt among the known ones, where `n1` is also `n1.example.org`."""
    exact = set(known)
    by_short_name: dict[str, list[str]] = {}
    for name in exact:
        by_short_name.setdefault(_short_name(name), []).append(name)
    matches = {}
    for name in names:
        candidates = [name] if name in exact else by_short_name.get(_short_name(name), [])
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches


def _parse(text: str) -> tuple[list[tuple[list[str], list[_Bracket]]], int]:
    # Before Python 3.11.5, a possessive repeat keeps half a match of a group that is not atomic.
    entry_pattern = r"(?>[^\[\],\s]|\[[^\[\]]*\])++"
    if stray := re.search(r"[\[\]]", re.sub(entry_pattern, "", text)):
        raise _refusal(text, f"a {stray[0]!r} has no partner")
    entries = []
    total = 0
    for entry in re.findall(entry_pattern, text):
        pieces = re.split(r"\[(.*?)\]", entry, flags=re.DOTALL)
        literals, brackets = pieces[::2], [_ranges(text, body) for body in pieces[1::2]]
        count, length = 1, sum(map(len, literals))
        for ranges in brackets:
            count *= sum(len(numbers) for numbers, _ in ranges)
            length += max(max(width, len(str(numbers[-1]))) for numbers, width in ranges)
            if count > limits.HOSTLIST_NAMES:
                break
        total += count
        if total > limits.HOSTLIST_NAMES:
            raise _refusal(text, f"it has more than {limits.HOSTLIST_NAMES:,} names")
        if length > _NAME_CHARACTERS or not all(map(str.isprintable, literals)):
            raise _refusal(text, "a name is too long or not printable")
        entries.append((literals, brackets))
    return entries, total


def _short_name(name: str) -> str:
    is_address = name.replace(".", "").isdigit()
    return name if is_address else name.partition(".")[0].lower()


def _refusal(text: str, cause: str) -> RefusedError:
    return RefusedError(f"bad hostlist {text!r:.80}: {cause}; write one like a,node[01-16,20]")


def _ranges(text: str, body: str) -> _Bracket:
    ranges: _Bracket = []
    padding = 0
    for part in body.split(","):
        bounds = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
        if not bounds:
            raise _refusal(text, f"{part!r:.30} is not a number or a range")
        low, high = int(bounds[1]), int(bounds[2] or bounds[1])
        if low > high:
            raise _refusal(text, f"the range {bounds[0]} runs backward")
        if not ranges:
            padding = _padding(bounds[1])
        ranges.append((range(low, high + 1), _padding(bounds[1]) or padding))
    return ranges


def _names(literals: list[str], brackets: list[_Bracket]) -> Iterable[str]:
    choices = [
        [f"{number:0{width}}{literal}" for numbers, width in ranges for number in numbers]
        for ranges, literal in zip(brackets, literals[1:], strict=True)
    ]
    return map("".join, product(literals[:1], *choices))


def _padding(number: str) -> int:
    return len(number) if len(number) > 1 and number[0] == "0" else 0


def _split_number(name: str) -> tuple[str, str]:
    cut = max(len(name.rstrip("0123456789")), len(name) - 18)
    return name[:cut], name[cut:]


def _brackets(numbers: Iterable[str]) -> list[list[str]]:
    """Groups of numbers with one padding, which Slurm and Flux therefore read alike."""
    groups: list[list[str]] = []
    for number in numbers:
        first = groups[-1][0] if groups else ""
        if first and number and number == f"{int(number):0{_padding(first)}}":
            groups[-1].append(number)
        else:
            groups.append([number])
    return groups


def _runs(numbers: list[str]) -> str:
    runs = groupby(enumerate(numbers), key=lambda pair: int(pair[1]) - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(span[0] if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)
