"""The cells of every CSV file that Nestor writes."""

import re

from nestor.protocol.text import without_controls

_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[de][-+]?\d++)?|inf(?:inity)?|nan)%?"
_UNIT = r"[^\W\d][\w/^]*+"
# These begin like a formula, but cannot call anything: `-1.5`, `-1.5,2`, `-3 eV`, a strand's `-`.
_PLAIN_VALUES = re.compile(rf"{_NUMBER}(?:[\s,;]++(?>{_UNIT}|{_NUMBER}))*|[-+/]+", re.IGNORECASE)


def text_cell(text: str) -> str:
    """The text as it is, unless a terminal would obey it or a spreadsheet would compute it."""
    text = without_controls(text)
    bare = text.strip()
    is_formula = bare.startswith(_FORMULA_STARTS) and not _PLAIN_VALUES.fullmatch(bare)
    return f"'{text}" if is_formula else text


def number_cell(value: float | None) -> str:
    return "" if value is None else f"{value:.6f}".rstrip("0").removesuffix(".")
