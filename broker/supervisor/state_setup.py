"""Getting a state directory ready for a supervisor, new or continued."""

import os

from nestor.broker.sites import detect
from nestor.protocol.errors import RefusedError, StorageError
from nestor.protocol.notices import warn
from nestor.protocol.settings import MACHINE_SUFFIX, Settings, unpack_settings
from nestor.storage.state_dir import StateDir, sync_path

# What describes the work, not the allocation, carries over unless it is given anew.
_INHERITED = ("machine", "resources", "io")
_INHERITED_BY_RESUME = (
    "ignore_failures",
    "stop_before",
    "lease_seconds",
    "grace_seconds",
    "script",
)


def prepare_state_dir(state_dir: StateDir, settings: Settings) -> None:
    if settings.resume and not state_dir.database.exists():
        raise RefusedError(f"{state_dir.path} holds no instance to resume; use `nestor start`")
    for path in (state_dir.path, state_dir.owners, state_dir.logs, state_dir.scripts):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not state_dir.database.exists():
        sync_path(state_dir.path.parent)


def settle_settings(state_dir: StateDir, settings: Settings) -> Settings:
    settings = settings._replace(generation=settings.generation or os.urandom(8).hex())
    settings = settings._replace(in_allocation=settings.parent_job is None and bool(detect()))
    if not state_dir.settings.exists():
        return settings
    try:
        earlier = unpack_settings(state_dir.settings.read_bytes())
    except (ValueError, TypeError):
        raise StorageError(
            f"{state_dir.settings} is damaged; remove it, and give the instance's options again"
        ) from None
    if earlier.in_allocation and not (settings.in_allocation or settings.hosts):
        warn(
            f"this instance last ran in an allocation, and its jobs will now run on "
            f"{os.uname().nodename}; if that is a login node, stop it and resume in a batch script"
        )
    names = [*_INHERITED, *(_INHERITED_BY_RESUME if settings.resume else ())]
    if settings.resume and earlier.emulate and not settings.hosts and earlier.parent_job is None:
        names += ["emulate", "nodes", "cores"]
    if earlier.machine and earlier.machine.endswith(MACHINE_SUFFIX):  # it moves with the directory
        earlier = earlier._replace(machine=str(state_dir.path / os.path.basename(earlier.machine)))
    defaults = Settings._field_defaults
    unset = [name for name in names if getattr(settings, name) == defaults[name]]
    return settings._replace(**{name: getattr(earlier, name) for name in unset})
