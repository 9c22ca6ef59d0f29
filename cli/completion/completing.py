"""Answers the scripts in shells/: what may stand at the end of a command line.

The answer's first line is `words`, or what the shell should offer by itself: `files`, `folders` or
`commands`. Each further line is a candidate, a tab, and a description.
"""

import re
import shlex
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import click

from nestor.cli.completion.candidates import Candidates, Place, candidates_for
from nestor.cli.terminal.display import printable, shortened

PATIENCE_SECONDS = 2.0  # for an instance, or a file system, that does not answer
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
    thread.join(PATIENCE_SECONDS)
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
            *words, last = shlex.split(f"{line}\0{closing}")
            return [*words, last.removesuffix("\0")]
    return [""]


@dataclass
class _Reading:
    """How far a command line has come."""

    command: click.Command
    verb: str = ""
    option: click.Option | None = None  # whose value is next
    arguments: int = 0
    takes_options: bool = True
    values: dict[str | None, str] = field(default_factory=dict)  # of the options so far

    def take(self, word: str) -> None:
        if self.option:
            self.values[self.option.name], self.option = word, None
        elif self.takes_options and word == "--":
            self.takes_options = False
        elif self.takes_options and word.startswith("-") and word != "-":
            self._take_option(word)
        elif isinstance(self.command, click.Group):
            self.command = self.subcommand(word)
            self.verb = f"{self.verb} {word}".lstrip()
        else:
            self.arguments += 1
            self.takes_options &= self.command.allow_interspersed_args

    def _take_option(self, word: str) -> None:
        name, has_value, value = word.partition("=")
        option = self.options().get(name)
        if option and not option.is_flag:
            self.option = option
            if has_value:
                self.take(value)

    def subcommand(self, name: str) -> click.Command:
        assert isinstance(self.command, click.Group)
        return self.command.get_command(click.Context(self.command), name) or click.Command(name)

    def options(self) -> dict[str, click.Option]:
        parameters = self.command.get_params(click.Context(self.command))
        options = [each for each in parameters if isinstance(each, click.Option)]
        return {name: option for option in options for name in option.opts}

    def argument(self) -> click.Parameter | None:
        arguments = [each for each in self.command.params if isinstance(each, click.Argument)]
        if self.arguments < len(arguments):
            return arguments[self.arguments]
        return arguments[-1] if arguments and arguments[-1].nargs == -1 else None


def _complete(root: click.Command, words: list[str], last: str) -> Candidates:
    reading, head = _Reading(root), ""
    for word in words:
        reading.take(word)
    if reading.takes_options and not reading.option and last.startswith("-"):
        name, has_value, last = last.partition("=")
        if not has_value:
            return _option_names(reading)
        reading.take(name)
        head = f"{name}="
    if not reading.option and isinstance(group := reading.command, click.Group):
        names = group.list_commands(click.Context(group))
        return {
            n: reading.subcommand(n).get_short_help_str(70) for n in names if n.startswith(last)
        }
    if not (parameter := reading.option or (None if head else reading.argument())):
        return {}
    uri, path = reading.values.get("uri"), reading.values.get("path")
    found = candidates_for(parameter, Place(reading.verb, reading.arguments, last, uri, path))
    return found if isinstance(found, str) else {head + w: about for w, about in found.items()}


def _option_names(reading: _Reading) -> Candidates:
    return {
        name: option.help or ""
        for name, option in reading.options().items()
        if not option.hidden or option.name in ("uri", "path")
    }
