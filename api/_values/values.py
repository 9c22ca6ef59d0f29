"""Option values, from Python objects or from the text that the command line takes."""

import math
import os
import re
import signal
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, get_args

from nestor.protocol import limits
from nestor.protocol.arrays import Ranges, parse_indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import parse_amount, parse_duration, parse_rate, parse_size
from nestor.protocol.ids import JobId, parse_id
from nestor.protocol.notices import warn
from nestor.protocol.spec import Dependency, DependencyKind

Locate = Callable[[str], JobId]  # reads a dependency's target where that may be a name

_WARNING_SECONDS = 60.0
_NAMED_ELEMENTS = 100_000  # of one array, in a dependency


def to_word(value: Any) -> bytes:
    """An argument, a path or a variable, as the bytes that a program gets."""
    try:
        word = os.fsencode(value)
    except (TypeError, UnicodeError):
        if not hasattr(value, "__float__"):
            raise RefusedError(f"{value!r:.60} is not text, a path or a number") from None
        word = str(value).encode()
    if 0 in word:  # several times faster than a search for b"\0"
        raise RefusedError(f"{value!r:.60} holds a NUL byte, which no program can take")
    return word


def to_path(value: Any) -> bytes:
    """With `~` as a shell reads it, since none has seen `--output=~/a`, a directive or a file."""
    path = os.path.expanduser(word := to_word(value))
    if path.startswith(b"~") and not os.path.lexists(path):
        user = os.fsdecode(word.partition(b"/")[0])
        raise RefusedError(f"{user!r:.60} is nobody's home; if it is a name, write ./ before it")
    return path


def texts(value: Any) -> list[str]:
    """The text in an option's value, which may be a list or a table of amounts."""
    parts = value.values() if isinstance(value, Mapping) else to_list(value)
    return [part for part in parts if isinstance(part, str)]


def to_argv(command: Any) -> list[bytes]:
    # Testing for an abstract class is slow, and `submit_many` does this for every job.
    if type(command) is not list and isinstance(command, str | bytes | os.PathLike):
        raise RefusedError(
            f"the command {command!r:.60} is not a list of words; "
            'write ["program", "argument"], or ["sh", "-c", "a shell line"]'
        )
    return list(map(to_word, command))


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def to_count(value: Any) -> int:
    if isinstance(value, str) and (whole := re.fullmatch(r"([+-]?[0-9]{1,19})(?:\.0*)?", value)):
        value = int(whole[1])  # a row's cell, where a column with a gap has become 4.0
    if not hasattr(value, "__index__") or abs(value) >= 2**63:
        raise RefusedError(f"{value!r:.60} is not a count; give a whole number")
    return int(value)


def to_number(value: Any) -> float:
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        raise RefusedError(f"{value!r:.60} is not a number; give one like 2 or 0.5") from None


def is_append_mode(mode: Any) -> bool:
    if mode not in ("append", "truncate"):
        raise RefusedError(f"{mode!r:.60} is not a mode; choose append or truncate")
    return bool(mode == "append")


def to_properties(value: Any) -> tuple[str, ...]:
    names = {name.strip() for text in to_list(value) for name in str(text).split(",")}
    return tuple(sorted(names))


def to_size(value: Any) -> int:
    return parse_size(value, bare=False) if isinstance(value, str) else _whole(value)


def to_rate(value: Any) -> int:
    return parse_rate(value, bare=False) if isinstance(value, str) else _whole(value)


def to_amount(value: Any) -> int:
    return parse_amount(value) if isinstance(value, str) else _whole(value)


def _whole(value: Any) -> int:
    if not 0 <= _to_float(value) < 2**63:
        raise RefusedError(f"{value!r:.60} is out of range; give an amount from 0 up to 8EiB")
    return value if isinstance(value, int) else math.ceil(_to_float(value))


def _to_float(value: Any) -> float:
    if not hasattr(value, "__float__") or math.isnan(value):
        raise RefusedError(f"{value!r:.60} is not a number; give a number or text")
    return float(value)


def to_seconds(value: Any, *, bare_unit_seconds: float = 60.0) -> float:
    if isinstance(value, str):
        return parse_duration(value, bare_unit_seconds=bare_unit_seconds)
    seconds = _to_float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    if seconds < 0:
        raise RefusedError(f"a duration of {seconds:g}s is negative; give one from 0 up")
    return seconds


def to_time_limit(value: Any) -> float | None:
    """As in Slurm, both 0 and `inf` mean that there is none."""
    seconds = to_seconds(value)
    return seconds if 0 < seconds < math.inf else None


def to_moment(value: Any) -> float:
    """Unix seconds, from those, a datetime, `+10m`, `17:30` or `2030-01-31T08:00`."""
    if isinstance(value, str):
        from nestor.api._values.moments import parse_moment

        moment = parse_moment(value)
    else:
        moment = _to_float(value.timestamp() if hasattr(value, "timestamp") else value)
    if not math.isfinite(moment):
        raise RefusedError(f"{value!r:.60} never comes; give a time like +10m or 17:30")
    return moment


def to_signal(value: int | str) -> int:
    name = str(int(value) if isinstance(value, int) else value).strip().upper()
    if name.isdecimal() and len(name) < 3 and 0 < int(name) < signal.NSIG:
        return int(name)
    if number := signal.Signals.__members__.get("SIG" + name.removeprefix("SIG")):
        return int(number)
    raise RefusedError(f"{value!r:.60} is not a signal; name one like TERM, USR1 or 15")


def to_warning(text: str) -> tuple[int, float]:
    name, has_time, before = str(text).partition("@")
    seconds = parse_duration(before, bare_unit_seconds=1) if has_time else _WARNING_SECONDS
    return to_signal(name), seconds


def to_pairs(
    value: Any, convert: Callable[[Any], int], *, unnamed: bool = False
) -> tuple[tuple[str, int], ...]:
    """Amounts by name, from a mapping or from `NAME=AMOUNT` words."""
    if isinstance(value, Mapping):
        return tuple(sorted((str(name), convert(amount)) for name, amount in value.items()))
    amounts: dict[str, int] = {}
    for entry in to_list(value):
        name, _, amount = entry.rpartition("=") if isinstance(entry, str) else ("", "", entry)
        if not (name or unnamed):
            raise RefusedError(f"{entry!r:.60} is not NAME=AMOUNT; write one like license=2")
        if name in amounts:
            raise RefusedError(f"{name or 'the rate'} is given twice; give it once")
        amounts[name] = convert(amount)
    return tuple(sorted(amounts.items()))


def to_rates(value: Any) -> tuple[tuple[str, int], ...]:
    return to_pairs(value, to_rate, unnamed=True)


def to_amounts(value: Any) -> tuple[tuple[str, int], ...]:
    return to_pairs(value, to_amount)


def to_indexes(value: Any) -> tuple[Ranges, int | None]:
    """An array's indexes, and how many may run at once. A count N stands for 1 to N."""
    if isinstance(value, str):
        text, has_limit, limit = value.partition("%")
        if has_limit and not re.fullmatch(r"[0-9]{1,18}", limit):
            raise RefusedError(f"{value!r:.60} needs a count after %; write one like 1-100%10")
        if padded := re.search(r"(?<![0-9])0[0-9]+", text):
            warn(f"an index has no leading zeros; write {{index:0{len(padded[0])}d}} to get them")
        return parse_indexes(text), int(limit) if has_limit else None
    indexes = range(1, value + 1) if isinstance(value, int) else value
    if not isinstance(indexes, range) or not indexes or indexes.step < 0 or indexes.start < 0:
        raise RefusedError(f"the array {value!r:.60} is not a rising range; write one like 1-100")
    return ((indexes.start, indexes[-1], indexes.step),), None


def to_levels(value: Any) -> tuple[int, ...]:
    """The children at each level of a fan-out, from `4x2`, a count or a list of counts."""
    words = value.lower().split("x") if isinstance(value, str) else list(map(str, to_list(value)))
    if not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise RefusedError(f"{value!r:.60} is not a count for each level; write one like 4 or 4x2")
    return tuple(map(int, words))


def to_dependencies(text: str, locate: Locate | None = None) -> list[Dependency]:
    """From `afterok:1:2,afterany:3`. A bare id stands for `afterok`."""
    kinds = get_args(DependencyKind)
    named: list[tuple[Any, int, list[range]]] = []
    for clause in _split_outside_brackets(text, ","):
        words = _split_outside_brackets(clause.strip(), ":")
        is_bare = words[0][:1].isdecimal() or (locate and len(words) == 1)
        kind: Any = "afterok" if is_bare else words.pop(0)
        if kind not in kinds or not words:
            raise RefusedError(
                f"{clause!r:.60} is not a dependency; write KIND:ID with one of {', '.join(kinds)}"
            )
        for word in words:
            if "/" in word:
                raise RefusedError(
                    f"job {word:.60} is in another instance; depend on a job of this one"
                )
            target = locate(word.strip()) if locate else parse_id(word)
            ranges = [range(first, last + 1, step) for first, last, step in target.selection]
            if not all(ranges) or sum(map(len, ranges)) > _NAMED_ELEMENTS:
                raise RefusedError(f"{word:.60} names no or too many elements; depend on the array")
            named.append((kind, target.job, ranges))
    if sum(len(each) for _, _, ranges in named for each in ranges) > limits.DEPENDENCY_ELEMENTS:
        raise RefusedError(f"{text!r:.60} names too many elements; depend on the arrays")
    return [
        Dependency(kind, job, index)
        for kind, job, ranges in named
        for index in (chain.from_iterable(ranges) if ranges else [None])
    ]


def _split_outside_brackets(text: str, separator: str) -> list[str]:
    return re.findall(rf"((?>\[[^\[\]]*+\]|[^{separator}])*+){separator}", text + separator)


def to_plugin(spec: str) -> str:
    """The leader works in another directory, so a plugin's file needs its whole path."""
    path, is_file, rest = spec.partition(".py:")
    return f"{os.path.abspath(os.path.expanduser(path))}.py:{rest}" if is_file else spec
