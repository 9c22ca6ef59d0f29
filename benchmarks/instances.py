"""What the benchmarks share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nestor.api import Client, start


@contextmanager
def instance(**options: Any) -> Iterator[Client]:
    """An instance whose state lies on the disk of the current directory, and is then removed."""
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        start(state_dir=folder, **options) as client,
    ):
        yield client
