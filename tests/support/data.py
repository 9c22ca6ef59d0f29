"""Real traces and topologies, which belong to others and so live outside the repository."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("NESTOR_TEST_DATA", REPOSITORY.parent / "shared" / "data"))


def data_file(name):
    """The path of a data file; skips the calling test if it is absent."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"no {name} under {DATA}; set NESTOR_TEST_DATA")
    return path
