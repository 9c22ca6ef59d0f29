"""The bounds on any document that users write, which its parser does not have."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import FilePath, read_text

TOO_LONG = "holds a number of over 100 digits; correct it"
_TOO_DEEP = f"nests deeper than {limits.DOCUMENT_DEPTH} levels; flatten it"
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?>\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+"""


def read_toml(path: FilePath, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    text = read_text(path)
    # tomllib takes quadratic time over a key with very many parts.
    if re.search(f"(?:{_KEY_PART}){{{limits.DOCUMENT_DEPTH}}}", text):
        raise RefusedError(_TOO_DEEP)
    try:
        document = tomllib.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"is not valid TOML: {error}") from None
    check_bounds(document)
    return document


def check_bounds(value: object, depth: int = 0) -> None:
    """Python cannot even print a value that is too deep, or a number that is too long."""
    if depth > limits.DOCUMENT_DEPTH:
        raise RefusedError(_TOO_DEEP)
    if isinstance(value, int) and abs(value) >= 10**100:
        raise RefusedError(TOO_LONG)
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            check_bounds(each, depth + 1)
