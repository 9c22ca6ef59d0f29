"""Snakemake quotes a job's arguments with `repr`, which a shell reads otherwise than Python."""

import ast
import re
import shlex
import warnings
from contextlib import suppress

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def requote(arguments: str) -> str:
    """Quote for the shell, so that a sample named `it's $1` stays text."""
    return _QUOTED.sub(lambda match: _for_shell(match[0]), arguments)


def _for_shell(quoted: str) -> str:
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):  # of unknown escapes
        if repr(text := ast.literal_eval(quoted)) == quoted:
            return shlex.quote(text)
    return quoted  # a path, which Snakemake does quote for the shell
