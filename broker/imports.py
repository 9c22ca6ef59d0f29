"""How the processes of a broker load their modules."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc() -> Iterator[None]:
    """What imports make lasts as long as the process, so it is never searched for garbage."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
