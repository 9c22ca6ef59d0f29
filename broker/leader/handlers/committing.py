"""For requests that must wait for the disk rather than fail with it."""

from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import StorageError


async def commit_patiently(leader: Leader) -> None:
    """Return once the changes so far are synced, however long the disk stays full."""
    try:
        await leader.commit()
    except StorageError:  # the journal keeps the changes, and tries again by itself
        await leader.until(lambda: not leader.journal.failure)
