"""Why a program did not start. The kernel's own word is often about some other file."""

import codecs
import errno
import os
from contextlib import suppress

NOT_FOUND, CANNOT_RUN = 127, 126

_HEAD_BYTES = 4096
_WINDOWS = "it has Windows line ends (CRLF); convert it with dos2unix"


def explain(program: bytes, search_path: bytes, error: OSError) -> str:
    """The cause and the cure. A relative path counts from the current directory."""
    path = _find(program, search_path)
    if error.errno == errno.E2BIG:
        return "its arguments or variables are too long; put them in a file"
    if path is None:
        return f"{error.strerror}{_cure_for_missing(program)}"
    if os.path.isdir(path):
        return "it is a directory; name the program in it"
    if error.errno == errno.EACCES and not os.access(path, os.X_OK):
        if os.statvfs(path).f_flag & os.ST_NOEXEC:
            return "its file system is mounted with noexec; move it, or name its interpreter first"
        return "Permission denied, as it is not executable; use `chmod +x`"
    return _fault_in(_head(path), error.errno) or str(error.strerror)


def explain_not_found(program: bytes, search_path: bytes) -> str | None:
    """For a script that exited with 127: whether `#!/usr/bin/env NAME` found no interpreter."""
    path = _find(program, search_path)
    match _interpreter(line := _head(path).partition(b"\n")[0] if path else b""):
        case [env, name] if env.endswith(b"/env") and line.endswith(b"\r"):
            return _WINDOWS
        case [env, name] if env.endswith(b"/env") and not _find(name, search_path):
            return f"its interpreter {os.fsdecode(name)!r} is not on PATH; load its module first"
    return None


def _find(program: bytes, search_path: bytes) -> bytes | None:
    folders = [b""] if b"/" in program else search_path.split(b":")
    return next(filter(os.path.exists, (os.path.join(each, program) for each in folders)), None)


def _cure_for_missing(program: bytes) -> str:
    if b"/" not in program and os.path.isfile(program):
        return "; put ./ before a file that is not on PATH"
    if b"=" in program.partition(b"/")[0]:
        return "; set a variable with --env"
    if b" " in program:
        return "; to run a shell line, put `sh -c` before it, or use --commands for a file of them"
    if program in (b"module", b"source", b".", b"cd", b"export", b"ulimit"):
        return "; it is a command of the shell, so put it in a script"
    if os.path.islink(program):
        return f"; it is a link to {os.fsdecode(os.readlink(program))!r}, which is not there"
    if b"/" in program and not os.path.isabs(program):
        return f"; the path counts from {os.getcwd()!r}"
    return ""


def _head(path: bytes) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


def _interpreter(line: bytes) -> list[bytes]:
    return line[2:].split(None, 1) if line.startswith(b"#!") else []


def _fault_in(head: bytes, error_number: int | None) -> str | None:
    line = head.partition(b"\n")[0]
    if words := _interpreter(line):
        if b"\r" in line:
            return _WINDOWS
        fault = "cannot be run" if os.path.exists(words[0]) else "does not exist"
        if error_number in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC):
            return f"its interpreter {os.fsdecode(words[0])!r} {fault}; correct its first line"
    elif head.startswith(b"\x7fELF"):
        if error_number in (errno.ENOENT, errno.ENOEXEC):
            return "it needs another processor, or a loader that this node lacks; rebuild it here"
    elif head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)):
        return "it begins with a byte order mark; save it as UTF-8 without one"
    elif error_number == errno.ENOEXEC:
        return "Exec format error; a script needs a first line such as #!/bin/sh"
    return None
