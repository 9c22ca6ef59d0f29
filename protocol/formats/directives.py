"""Options that a script carries, as Slurm's scripts do: `#NESTOR -n 4 --name "big run"`."""

import codecs
import os
import re

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import FilePath

_HEAD_BYTES = 256 * 2**10
_QUOTED_OR_COMMENT = r"""("(?>\\.|[^"\\])*+"|'[^']*+'|\\.)|\s#.*"""


def script_options(path: FilePath) -> list[str]:
    """The words of the `#NESTOR` lines above the first command, split as a shell would."""
    words = []
    for number, line in enumerate(script_head(path).splitlines(), 1):
        line = line.strip()
        if line and not line.startswith(b"#"):
            break
        if directive := re.fullmatch(rb"#NESTOR:?(\s[^\0]*)", line):
            import shlex  # most commands have no directive, and start faster without it

            text = re.sub(_QUOTED_OR_COMMENT, r"\1", os.fsdecode(directive[1]))
            try:
                words += shlex.split(text)
            except ValueError as error:
                raise RefusedError(
                    f"{path}: line {number}: {str(error).lower()}; quote as in a shell, on one line"
                ) from None
    return words


def script_head(path: FilePath) -> bytes:
    """Empty for what is no readable file."""
    if not os.path.isfile(path):  # reading a pipe would block, or take what the job should read
        return b""
    try:
        with open(path, "rb") as script:
            return script.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError:
        return b""
