"""Sizes, rates, amounts and durations, as people type them. docs/resources.md has the table.

`G` and `GiB` are powers of 1024, as in Slurm; `GB` is a power of 1000. Case matters in one place:
in a rate, a capital prefix before a small `b` is the network notation for bits (`100Gb/s`).
"""

import math
import re

from nestor.protocol.errors import RefusedError

_LARGEST_AMOUNT = 2**63 - 1  # what msgpack and SQLite hold
_PREFIXES = "kmgtpe"
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?"
_CLOCK = r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})"
_SECONDS_IN = {
    name: seconds
    for seconds, names in (
        (0.001, "ms msec"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
        (604800.0, "w week weeks"),
    )
    for name in names.split()
}


def parse_size(text: str, *, bare: bool = True) -> int:
    """Bytes. With `bare=False` a number needs a unit, since Slurm would read it as MiB."""
    number, unit = _split(text)
    factor = _bytes_in(unit)
    if not number or factor is None:
        raise RefusedError(f"{text!r:.60} is not a size; write one like 512M, 4GiB or 1.5TB")
    size = _scaled(text, number, factor)
    if size and not unit and not bare:
        raise RefusedError(f"{number} needs a unit; write {number}M for MiB or {number}B for bytes")
    return size


def parse_rate(text: str, *, bare: bool = True) -> int:
    """Bytes a second. With `bare=False` a number needs a unit."""
    number, unit = _split(text)
    bits = _bits_a_second_in(unit)
    if not number or bits is None:
        raise RefusedError(f"{text!r:.60} is not a rate; write one like 200MB/s or 100Gbit/s")
    rate = _scaled(text, number, bits, divisor=8)
    if rate and not unit and not bare:
        raise RefusedError(f"{number} needs a unit; write {number}MB/s or {number}B/s")
    return rate


def parse_amount(text: str) -> int:
    """The amount of any pool: a count, bytes, bytes a second or watts."""
    number, unit = _split(text)
    if number and not unit:
        if not float(number).is_integer():
            raise RefusedError(f"{number} is not a whole number; count in a smaller unit")
        return _scaled(text, number, 1)
    if number and unit != "mW" and (watts := re.fullmatch(r"([kmg]?)w(?:atts?)?", unit.lower())):
        return _scaled(text, number, _factor(watts[1], binary=False))
    if number and _bytes_in(unit) is not None:
        return parse_size(text)
    if number and _bits_a_second_in(unit) is not None:
        return parse_rate(text)
    raise RefusedError(f"{text!r:.60} is not an amount; write one like 4, 16GiB, 2GB/s or 1.5kW")


def parse_duration(text: str, *, bare_unit_seconds: float = 60.0) -> float:
    """Seconds, from `90s`, `1h30m`, `inf` or any of Slurm's forms."""
    word = text.strip().lower()
    if word in ("inf", "infinity", "infinite", "unlimited"):
        return math.inf
    if re.fullmatch(_NUMBER, word):
        return float(word) * bare_unit_seconds
    if clock := re.fullmatch(_CLOCK, word):
        fields = [int(field) for field in clock[2].split(":")]
        # After a day the fields start at hours; without one they end at seconds.
        weights = (3600, 60, 1) if clock[1] else (3600, 60, 1)[-len(fields) :]
        seconds = sum(field * weight for field, weight in zip(fields, weights, strict=False))
        return float(int(clock[1] or 0) * 86400 + seconds)
    term = rf"({_NUMBER}) ?([a-z]+) ?"
    if re.fullmatch(rf"(?:{term}){{1,6}}", word):
        terms = re.findall(term, word)
        if all(unit in _SECONDS_IN for _, unit in terms):
            return sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)
    raise RefusedError(f"{text!r:.60} is not a duration; write one like 90s, 1.5h, 1:30:00 or 2-12")


def format_size(size_bytes: float) -> str:
    """`4GiB`; or `480GB`, if that is how it must have been written."""
    decimal = size_bytes % 1_000_000 == 0 and size_bytes % 2**20 != 0
    return _with_prefix(size_bytes, binary=not decimal)


def format_rate(bytes_a_second: float) -> str:
    """`192MB/s`; or `5GiB/s`, if that is how it must have been written."""
    binary = bytes_a_second % 2**20 == 0 and bytes_a_second % 1_000_000 != 0
    return _with_prefix(bytes_a_second, binary=binary) + "/s"


def format_amount(amount: float, total: float) -> str:
    """Pools have no unit. A huge one holds bytes, as no machine has millions of anything else."""
    return format_size(amount) if total >= 2**24 else f"{amount:.10g}"


def format_duration(seconds: float) -> str:
    """`250ms`, `4.2s`, or the two largest units: `1h30m`. `parse_duration` reads it back."""
    if math.isinf(seconds):
        return "inf"
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if 0 < seconds < 1:
        return f"{round(seconds * 1000)}ms"
    if round(seconds, 1) < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def _split(text: str) -> tuple[str, str]:
    """The number and the unit; the number is empty if there is none."""
    match = re.match(_NUMBER, text := text.strip())
    return (match[0], "".join(text[match.end() :].split())) if match else ("", text)


def _factor(prefix: str, *, binary: bool) -> int:
    return int((1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1)) if prefix else 1


def _bytes_in(unit: str) -> int | None:
    match = re.fullmatch(rf"(?:([{_PREFIXES}])(i?))?(b|bytes?)?", unit.lower())
    return _factor(match[1], binary=bool(match[2]) or not match[3]) if match else None


def _bits_a_second_in(unit: str) -> int | None:
    amount = re.sub(r"(?i)(/s|/sec|/second|(?<=b)ps)$", "", unit)
    says_bits = (
        re.search(r"(?i)bits?$", amount)
        or unit.endswith("bps")
        or re.fullmatch(r"[KMGTPE]i?b", amount)
    )
    factor = _bytes_in(re.sub(r"(?i)bits?$", "b", amount))
    return factor if factor is None or says_bits else factor * 8


def _scaled(text: str, number: str, factor: int, divisor: int = 1) -> int:
    """number * factor / divisor, rounded up. In integers, because 4.35 * 100 is not 435."""
    mantissa, _, exponent = number.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    shift = int(exponent or 0) - len(fraction)
    numerator = int(whole + fraction) * factor * int(10 ** max(shift, 0))
    amount = -(-numerator // (divisor * int(10 ** max(-shift, 0))))
    if amount > _LARGEST_AMOUNT:
        raise RefusedError(f"{text!r:.60} is too large; stay below 8EiB")
    return amount


def _with_prefix(amount: float, *, binary: bool) -> str:
    for prefix in reversed(_PREFIXES):
        if amount >= (factor := _factor(prefix, binary=binary)):
            return f"{amount / factor:.4g}{prefix.upper()}{'i' if binary else ''}B"
    return f"{amount:.0f}B"
