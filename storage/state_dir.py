"""The files of an instance's state directory, and the URI that names it."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from nestor.protocol.errors import StorageError
from nestor.protocol.wire import pack, unpack

DEFAULT_PARENT = Path(".nestor")
_SCHEME = "nestor://"


class Endpoint(NamedTuple):
    """How to reach the leader from another host."""

    generation: str
    address: str
    server_key: bytes  # public
    client_secret: bytes


class StateDir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.database = self.path / "state.db"
        self.settings = self.path / "settings"
        self.owners = self.path / "owner"
        self.endpoint = self.path / "endpoint"
        self.keys = self.path / "keys"
        self.output = self.path / "output"
        self.scripts = self.path / "scripts"
        self.logs = self.path / "logs"
        self.executors = self.path / "executors"
        self.children = self.path / "children"

    def holds_instance(self) -> bool:
        return self.owners.is_dir()

    def child(self, job: int) -> "StateDir":
        return StateDir(self.children / str(job))

    def parent(self) -> "StateDir | None":
        parent = StateDir(self.path.parent.parent)
        return parent if self.path.parent.name == "children" and parent.holds_instance() else None

    def uri(self, socket_path: str | None = None) -> str:
        """With a broker's socket, the URI that tasks on that broker's node get."""
        hint = f"?socket={quote(socket_path)}" if socket_path else ""
        return f"{_SCHEME}{quote(os.fsencode(self.path))}{hint}"

    def read_endpoint(self) -> Endpoint | None:
        try:
            return Endpoint._make(unpack(self.endpoint.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise StorageError(
                f"{self.endpoint} is damaged; stop the instance, and resume it"
            ) from None

    def write_endpoint(self, endpoint: Endpoint) -> None:
        write_private(self.endpoint, pack(endpoint))


def make_runtime_dir(outer_socket: str | None = None) -> Path:
    """A new private place on this node for a broker's socket, whose path has to be short.

    Given the socket of a broker that outlives this one, the place goes when that broker's does.
    """
    outermost = Path(*Path(outer_socket).parts[:3]) if outer_socket else Path("/tmp")
    path = outermost / f"nestor-{os.urandom(8).hex()}"
    path.mkdir(mode=0o700)
    return path


def parse_uri(text: str) -> tuple[StateDir, str | None]:
    """The state directory of a URI or a plain path, and the socket that it hints at."""
    if not text.startswith(_SCHEME):
        return StateDir(text), None
    path, _, hint = text.removeprefix(_SCHEME).partition("?socket=")
    return StateDir(unquote(path, errors="surrogateescape")), unquote(hint) or None


def write_private(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file atomically and durably with one that only its owner can read."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_path(path.parent)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
