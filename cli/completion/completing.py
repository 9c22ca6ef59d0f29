"""Answers the scripts in shells/: what may stand at the end of a command line.

The answer's first line is `words`, or what the shell should offer by itself: `files`, `folders` or
`commands`. Each further line is a candidate, a tab, and a description. Users keep copies of the
scripts, so this format cannot change.
"""

import re
import shlex
import threading
from contextlib import suppress
from typing import Any

import click

from nestor.api._values.values import to_list
from nestor.cli.completion.candidates import Candidates, Cursor, candidates_for
from nestor.cli.terminal.display import printable, shortened

TIMEOUT_SECONDS = 2.0  # for an instance, or a file system, that does not answer
_CURSOR = "\0"  # which no word of a command line can hold
_NEEDS_NO_QUOTES = re.compile(r"[\w.,:=/@%+-]+", re.ASCII)


def answer(root: click.Command, line: str, replaced: str | None = None) -> str:
    """bash ends a word at `=` and `:`, and so wants only the `replaced` end of each candidate."""
    found: list[Candidates] = []
    *words, last = _split(line)

    def search() -> None:
        with suppress(Exception):  # a message would land in the middle of the user's typing
            found.append(_complete(root, words[1:], last))

    thread = threading.Thread(target=search, daemon=True)
    thread.start()
    thread.join(TIMEOUT_SECONDS)
    candidates = found[0] if found else {}
    if isinstance(candidates, str):
        return candidates
    kept = (
        len(last.removesuffix(replaced)) if replaced is not None and last.endswith(replaced) else 0
    )
    lines = [
        f"{word[kept:]}\t{shortened(printable(about), 70)}"
        for word, about in candidates.items()
        if word.startswith(last) and _NEEDS_NO_QUOTES.fullmatch(word)
    ]
    return "\n".join(["words", *lines])


def _split(line: str) -> list[str]:
    """The last word is the unfinished one, and may be empty or lack its closing quote."""
    for closing in "", "'", '"':
        with suppress(ValueError):
            *words, last = shlex.split(f"{line}{_CURSOR}{closing}")
            return [*words, last.removesuffix(_CURSOR)]
    return [""]


def _complete(root: click.Command, words: list[str], last: str) -> Candidates:
    """Parse the line with a mark at the cursor, and see which parameter gets the marked word.

    click.shell_completion guesses that from the last words instead, and so takes the options of
    a job's COMMAND for ours.
    """
    may_be_flag = last.startswith("-") and "=" not in last
    # Every verb has --help, and click refuses a value for it only where it reads it as a flag.
    words = [*words, ("--help=" if may_be_flag else last) + _CURSOR]
    context = click.Context(root, **root.context_settings)
    earlier: dict[str, Any] = {}  # `--uri` and `--in` may stand before the verb
    while True:
        command = context.command
        try:
            values, words, parameters = command.make_parser(context).parse_args(words)
        except click.BadOptionUsage as error:
            return _flags(context) if may_be_flag and error.option_name == "--help" else {}
        earlier |= values
        for parameter in parameters:
            *before, word = to_list(values.get(parameter.name or "")) or [None]
            if isinstance(word, str) and word.endswith(_CURSOR):
                typed = last if may_be_flag else word.removesuffix(_CURSOR)
                verb, uri, path = context.command_path, earlier.get("uri"), earlier.get("path")
                found = candidates_for(parameter, Cursor(verb, len(before), typed, uri, path))
                return _with_prefix(last.removesuffix(typed), found)
        if not isinstance(command, click.Group):
            return {}
        name, *words = words
        if not words:
            return _verbs(command, context, last)
        context = click.Context(_verb(command, context, name), context, name)


def _with_prefix(prefix: str, found: Candidates) -> Candidates:
    """The prefix is the flag in `--state=failed`."""
    return found if isinstance(found, str) else {prefix + w: about for w, about in found.items()}


def _verb(group: click.Group, context: click.Context, name: str) -> click.Command:
    return group.get_command(context, name) or click.Command(name)


def _verbs(group: click.Group, context: click.Context, typed: str) -> Candidates:
    names = [name for name in group.list_commands(context) if name.startswith(typed)]
    return {name: _verb(group, context, name).get_short_help_str(70) for name in names}


def _flags(context: click.Context) -> Candidates:
    return {
        flag: option.help or ""
        for option in context.command.get_params(context)
        if isinstance(option, click.Option)
        and (not option.hidden or option.name in ("uri", "path"))
        for flag in option.opts
    }
