"""Flux's `{{tag}}` templates, in paths and in the command."""

import re
from collections.abc import Mapping

from nestor.protocol.errors import RefusedError

_TAG = re.compile(r"\{\{([\w.]+)\}\}")
_ID = re.compile(r"(?:id|jobid)(?:\.\w+)?")  # in any encoding, since Nestor's ids have but one
_OF_FLUX = re.compile(rf"{_ID.pattern}|name|nnodes|size|ntasks|taskid|tmpdir|(?:node|task)\.\w+")


def render_path(path: str, values: Mapping[str, str]) -> str:
    def render(tag: re.Match[str]) -> str:
        if _ID.fullmatch(tag[1]):
            return "{id}"
        if tag[1] in values:
            return values[tag[1]]
        raise RefusedError(
            f"the template {tag[0]:.60} in {path!r:.80} is not supported; "
            "give --input, --output or --error in its place"
        )

    return _TAG.sub(render, path)


def render_word(word: str, values: Mapping[str, str]) -> str:
    """A tag that Flux does not know is the program's own, and stays."""

    def render(tag: re.Match[str]) -> str:
        if tag[1] not in values and _OF_FLUX.fullmatch(tag[1]):
            raise RefusedError(
                f"the template {tag[0]:.60} in the command is not supported; "
                "give a COMMAND that reads a variable such as $NESTOR_JOB_ID or $NESTOR_RANK"
            )
        return values.get(tag[1], tag[0])

    return _TAG.sub(render, word)
