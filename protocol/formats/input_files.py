"""Opens the files that users name, so that every reader refuses in the same words."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError

FilePath = str | os.PathLike[str]

_PIECE_BYTES = 2**20


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts a file, a line or an entry in front of any refusal raised inside."""
    try:
        yield
    except RefusedError as error:
        label = place if str(place).isprintable() else repr(str(place))
        raise RefusedError(f"{label}: {error}") from None


def read_bytes(path: FilePath | int, limit_bytes: int = limits.DESCRIPTION_FILE_BYTES) -> bytes:
    """The content of a file, a pipe or an open descriptor."""
    content = io.BytesIO()
    try:
        name = path if isinstance(path, int) else os.path.expanduser(path)
        with open(name, "rb", closefd=not isinstance(path, int)) as file:
            # One read would reserve the whole limit, which `ulimit -v` may not allow.
            while content.tell() <= limit_bytes and content.write(file.read1(_PIECE_BYTES)):
                pass
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise RefusedError(f"cannot be read ({cause}); check the path") from None
    if content.tell() > limit_bytes:
        raise RefusedError(f"is larger than {limit_bytes // 2**20}MiB; split or shorten it")
    return content.getvalue()


def read_text(path: FilePath, limit_bytes: int = limits.DESCRIPTION_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"line {line} is not UTF-8; save the file as UTF-8") from None
