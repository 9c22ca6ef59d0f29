"""Moments as people type them. A form that Slurm has means what it means there."""

import datetime
import re
import time

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import parse_duration
from nestor.protocol.notices import warn

_NAMED_TIMES = {"midnight": "0:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_CLOCK = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([ap]m)?"


def parse_moment(text: str) -> float:
    """Unix seconds."""
    try:
        return _parse(text.strip())
    except (ValueError, OverflowError, RefusedError):
        raise RefusedError(
            f"{text!r:.60} is not a time, or could mean several; "
            "write one like +10m, 17:30 or 2030-01-31T08:00"
        ) from None


def _parse(text: str) -> float:
    word = text.lower()
    if from_now := re.fullmatch(r"now ?(?:\+(.+))?", word):
        return time.time() + parse_duration(from_now[1] or "0", bare_unit_seconds=1)
    if word.startswith("+"):
        return time.time() + parse_duration(word[1:])
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]*)?", word):
        return float(word)
    if re.match(r"[0-9]{4}-[0-9]{2}-", word):
        return datetime.datetime.fromisoformat(text).timestamp()
    if word in _DAYS_AHEAD:
        day = datetime.date.today() + datetime.timedelta(days=_DAYS_AHEAD[word])
        return datetime.datetime.combine(day, datetime.time()).timestamp()
    if clock := re.fullmatch(_CLOCK, _NAMED_TIMES.get(word, word)):
        return _next_time_of_day(*clock.groups("0"))
    if re.fullmatch(r"[0-9]{1,3}", word):
        if int(word):
            warn(f"the time {word} is taken as {word} minutes from now; write +{word}m, or 17:30")
    elif not re.search(r"[a-z]", word):
        raise ValueError("a date in some country's order, or a time of day without its colon")
    return time.time() + parse_duration(word)


def _next_time_of_day(hour: str, minute: str, second: str, half: str) -> float:
    hours = int(hour)
    if half != "0":
        if not 1 <= hours <= 12:
            raise ValueError("no such hour")
        hours = hours % 12 + 12 * (half == "pm")
    clock = datetime.time(hours, int(minute), int(second))
    today = datetime.datetime.combine(datetime.date.today(), clock)
    return (today + datetime.timedelta(days=today.timestamp() < time.time())).timestamp()
