"""Starting a root instance in a process of its own."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from nestor.api._submit.spec_fields import read_instance_options
from nestor.api._transport.connection import pack_checked
from nestor.api._transport.dialing import Dialer
from nestor.api._transport.finding import find_instance
from nestor.api._values import values
from nestor.api.options import Command, StartOptions, given
from nestor.protocol import limits
from nestor.protocol.errors import NestorError, RefusedError, StorageError
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.formats.input_files import naming
from nestor.protocol.settings import MACHINE_SUFFIX, Settings
from nestor.protocol.spec import digest, to_fields
from nestor.storage.state_dir import DEFAULT_PARENT, StateDir, parse_uri, write_private


def _between(least: int, most: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if not isinstance(value, int) or not least <= value <= most:
            raise RefusedError(f"{value!r:.40} is out of range; give {least} to {most:,}")
        return value

    return check


def _seconds(least: float, bare_unit_seconds: float = 1) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        seconds = values.to_seconds(value, bare_unit_seconds=bare_unit_seconds)
        if not least <= seconds < math.inf:
            raise RefusedError(f"{value!r:.40} is out of range; give a time from {least:g}s up")
        return seconds

    return check


_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "cores": ("cores", _between(1, limits.CORES_PER_NODE)),
    "machine": ("machine", lambda path: os.path.abspath(os.fsdecode(values.to_path(path)))),
    "resources": ("resources", lambda amounts: values.to_pairs(amounts, values.to_amount)),
    "io": ("io", values.to_rate),
    "time_limit": ("time_limit", values.to_time_limit),
    "stop_before": ("stop_before", _seconds(0, bare_unit_seconds=60)),
    "hosts": ("hosts", lambda hosts: tuple(expand(",".join(values.to_list(hosts))))),
    "listen": ("listen", bool),
    "interface": ("interface", str),
    "emulate": ("emulate", bool),
    "nodes": ("nodes", _between(1, limits.HOSTLIST_NAMES)),
    "fan_out": ("fan_out", _between(1, limits.HOSTLIST_NAMES)),
    "lease": ("lease_seconds", _seconds(0.1)),
    "grace": ("grace_seconds", _seconds(0)),
    "resume": ("resume", bool),
}


def make_settings(command: Command = (), **options: Unpack[StartOptions]) -> Settings:
    """The settings of a root that starts from here. Nothing is created yet."""
    chosen = given(options, StartOptions)
    if (uri := os.environ.get("NESTOR_URI")) and Dialer(*parse_uri(uri)).is_live():
        raise RefusedError(
            "this already runs inside an instance; use `nestor batch` for a child of it, "
            "or unset NESTOR_URI"
        )
    fields = read_instance_options(chosen)
    for option in chosen.keys() & _FIELDS.keys():
        field, convert = _FIELDS[option]
        with naming(option.replace("_", " ")):
            fields[field] = convert(chosen[option])
    if chosen.get("resume"):
        state_dir = find_instance(chosen.get("state_dir"))[0]
    elif "state_dir" in chosen:
        state_dir = parse_uri(os.fspath(chosen["state_dir"]))[0]
    else:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        state_dir = StateDir(DEFAULT_PARENT / name)
    return Settings(str(state_dir.path), tuple(values.to_argv(command)), os.getcwdb(), **fields)


def start_tethered(options: StartOptions) -> tuple[StateDir, "Supervisor"]:
    """Start an instance whose COMMAND is this program."""
    machine, packed = options.get("machine"), None
    if machine is not None and not isinstance(machine, str | bytes | os.PathLike):
        from nestor.resources.machine import read_machine  # pydantic is slow to import

        packed, options = pack_checked(read_machine(machine).pack()), options | {"machine": None}
    settings = make_settings(**options)._replace(remote_command=True)
    state_dir = StateDir(settings.state_dir)
    if packed:
        settings = settings._replace(machine=_keep_machine(state_dir, packed))
    return state_dir, Supervisor(settings, tethered=True)


def _keep_machine(state_dir: StateDir, packed: bytes) -> str:
    """The name comes from the content, so a start that is refused spoils no live instance's."""
    path = state_dir.path / f"machine-{digest(packed).hex()}{MACHINE_SUFFIX}"
    with _writing(state_dir):
        write_private(path, packed)
    return str(path)


@contextmanager
def _writing(state_dir: StateDir) -> Iterator[None]:
    try:
        state_dir.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {state_dir.path} ({error.strerror}); name another state directory"
        ) from None


def detach(settings: Settings) -> str:
    """Start an instance that outlives this process, and return its URI once it is ready."""
    supervisor = Supervisor(settings, tethered=False)
    supervisor.disown()
    return supervisor.uri


class Supervisor:
    """The process of an instance that is ready. A tethered one stops when this process ends."""

    def __init__(self, settings: Settings, *, tethered: bool) -> None:
        state_dir = StateDir(settings.state_dir)
        self._log = state_dir.logs / "supervisor.log"
        log = self._open_log(state_dir)
        ready, announce = os.pipe()
        watched, tether = os.pipe()
        self._tether = os.fdopen(tether, "wb")
        handed = {"NESTOR_READY_FD": announce} | ({"NESTOR_TETHER_FD": watched} if tethered else {})
        packed = pack_checked(to_fields(settings._replace(command=()))).hex()
        with open(ready, "rb") as news:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-Pm", "nestor.broker.supervisor", packed, *settings.command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {name: str(number) for name, number in handed.items()},
                    pass_fds=list(handed.values()),
                    start_new_session=True,
                )
            finally:
                for descriptor in (log, announce, watched):
                    os.close(descriptor)
            try:
                self.uri = self._read_uri(os.fsdecode(news.readline()))
            except BaseException:
                self._process.terminate()
                self.stop()
                raise

    def wait(self) -> int:
        """The exit status that `nestor start` would have."""
        status = self._process.wait()
        self._tether.close()
        return status if status >= 0 else 128 - status

    def stop(self) -> int:
        self._tether.close()
        return self.wait()

    def disown(self) -> None:
        self._tether.close()
        self._process.returncode = 0  # or Popen warns that it is still running

    def _open_log(self, state_dir: StateDir) -> int:
        with _writing(state_dir):
            state_dir.logs.mkdir(mode=0o700, exist_ok=True)
            return os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _read_uri(self, line: str) -> str:
        word, _, rest = line.rstrip("\n").partition(" ")
        if word == "ready":
            return rest
        if word == "error":
            raise RefusedError(rest)
        raise NestorError(f"the instance ended before it was ready; see {self._log}")
