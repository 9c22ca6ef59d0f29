"""The reply to `read_output`. It is apart from replies.py, which followers and launchers skip."""

from collections.abc import Sequence
from typing import NamedTuple


class OutputPage(NamedTuple):
    """Some chunks of one part's output, and the cursor to go on from."""

    chunks: Sequence[tuple[int, int, bytes]]  # rank, stream, data
    offset: int
    consumed: bool
    more: bool  # the page is full, rather than the chain at its end
