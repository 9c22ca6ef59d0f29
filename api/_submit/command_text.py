"""What a submitter can see of a command: its words, and the text of any script that it runs."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nestor.protocol.formats.directives import script_head
from nestor.protocol.process_state import UNKNOWN_RANKS

_SHELLS = (b"sh", b"bash", b"dash", b"zsh", b"ksh", b"csh", b"tcsh")
_INTERPRETERS = (b"python", b"Rscript", b"julia", b"perl", b"ruby")
_MPIRUN = (b"mpirun", b"mpiexec", b"orterun", b"prterun")
_RANK_OPTIONS = (b"-n", b"-np", b"--n", b"--np")


class Script(NamedTuple):
    """A file, the text after `sh -c`, or the lines of `--commands`."""

    name: str  # for messages
    text: bytes = b""
    code: bytes = b""  # without the lines that are comments
    is_shell: bool = False
    is_file: bool = False
    starts_mpirun: bool = False
    reads_index: bool = False

    @classmethod
    def of(cls, name: str, text: bytes, *, is_shell: bool, is_file: bool = False) -> "Script":
        code = re.sub(rb"(?m)^[ \t]*#.*", b"", text) if b"#" in text else text
        starts_mpirun = b"mpirun" in code or b"mpiexec" in code
        return cls(
            name, text, code, is_shell, is_file, starts_mpirun, b"NESTOR_ARRAY_INDEX" in code
        )


NO_SCRIPT = Script("the command")


class ScriptFinder:
    """Reads each file once, however many jobs of a submission run it."""

    def __init__(self) -> None:
        self._files: dict[tuple[bytes, bytes], Script] = {}

    def find(self, argv: Sequence[bytes], cwd: bytes, *, is_captured: bool) -> Script:
        if not argv:
            return NO_SCRIPT
        _, slash, program = argv[0].rpartition(b"/")
        is_shell = program in _SHELLS
        if is_shell or program.startswith(_INTERPRETERS):
            for at, word in enumerate(argv[1:], 1):
                if word.startswith(b"-"):
                    continue
                if argv[at - 1][:1] == b"-" and argv[at - 1].endswith((b"c", b"-", b"m")):
                    return Script.of("the command", word, is_shell=is_shell)
                if (script := self._read(word, cwd)) is not NO_SCRIPT:
                    return script._replace(is_shell=is_shell)
                break
        return self._read(argv[0], cwd) if is_captured or slash else NO_SCRIPT

    def _read(self, path: bytes, cwd: bytes) -> Script:
        if (script := self._files.get((path, cwd))) is None:
            text = script_head(os.fsdecode(os.path.join(cwd, path)))
            script = NO_SCRIPT
            if text and b"\0" not in text[:1024]:
                first = text.partition(b"\n")[0]
                words = [word.rpartition(b"/")[2] for word in first.split()]
                is_shell = not first.startswith(b"#!") or any(word in _SHELLS for word in words)
                name = os.fsdecode(os.path.basename(path))
                script = Script.of(name, text, is_shell=is_shell, is_file=True)
            self._files[path, cwd] = script
        return script


def runs_its_arguments(path: bytes) -> bool:
    """Whether `ScriptFinder` or `mpirun_ranks` looks beyond a command's first word."""
    program = path.rpartition(b"/")[2]
    return program in _SHELLS or program.startswith(_INTERPRETERS + _MPIRUN)


def mpirun_ranks(argv: Sequence[bytes], script: Script) -> int:
    """How many ranks a command starts by itself: 0 for none, or UNKNOWN_RANKS."""
    if not (argv and argv[0].rpartition(b"/")[2].startswith(_MPIRUN)):
        return UNKNOWN_RANKS if script.starts_mpirun else 0
    for option, count in pairwise(argv):
        if option in _RANK_OPTIONS and count.isdigit() and len(count) < 10 and b":" not in argv:
            return int(count)
    return UNKNOWN_RANKS
