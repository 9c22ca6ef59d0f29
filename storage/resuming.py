"""How to tell a user to continue an instance, without sending its jobs to a login node."""

from contextlib import suppress

from nestor.storage.state_dir import StateDir


def resume_advice(state_dir: StateDir, *, with_path: bool = True) -> str:
    """A child goes on with its root, which is therefore the one to name."""
    while parent := state_dir.parent():
        state_dir = parent
    command = f"`nestor resume {state_dir.path}`" if with_path else "`nestor resume`"
    where = " in a new allocation, not on a login node," if _had_allocation(state_dir) else ""
    return f"{command}{where} continues it"


def _had_allocation(state_dir: StateDir) -> bool:
    from nestor.protocol.settings import unpack_settings  # most commands do without it

    with suppress(OSError, ValueError, TypeError):
        return unpack_settings(state_dir.settings.read_bytes()).in_allocation
    return False
