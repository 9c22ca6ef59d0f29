"""Reads the kernel's small files. Containers hide many of them, so a missing one reads as empty."""

import re
from pathlib import Path


def read_value(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_fields(path: Path, separator: str) -> dict[str, str]:
    """A file with a key and a value on each line."""
    lines = (line.partition(separator) for line in read_value(path).splitlines())
    return {key: value.strip() for key, _, value in lines}


def read_ids(path: Path) -> list[int]:
    """A list such as `0-3,8`."""
    ranges = re.findall(r"([0-9]+)(?:-([0-9]+))?", read_value(path))
    return [number for low, high in ranges for number in range(int(low), int(high or low) + 1)]
