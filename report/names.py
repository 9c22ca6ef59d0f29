"""The names of jobs, as a report groups them."""

import re

_NUMBER = re.compile(r"[0-9]+")


def stem(name: str) -> str:
    """What `run-1` and `run-2` have in common: `run-#`."""
    return _NUMBER.sub("#", name)
