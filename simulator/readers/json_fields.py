"""What the readers of JSON traces share."""

import json
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.simulator.readers.builder import LARGEST_NUMBER

Object = dict[str, Any]


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RefusedError(f"line {error.lineno}: {error.msg}; correct the JSON") from None
    except (ValueError, RecursionError):
        raise RefusedError("is JSON too deep or with too long a number; correct it") from None


def number(entry: Object, key: str) -> float | None:
    """None if it is missing or negative, which is how traces say unknown."""
    value = entry.get(key)
    if value is None:
        return None
    if type(value) not in (int, float) or not abs(value) < LARGEST_NUMBER:
        raise RefusedError(f"`{key}` is {value!r:.30}; write a plain number, without quotes")
    return None if value < 0 else float(value)
