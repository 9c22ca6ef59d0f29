import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any, BinaryIO

import click

from nestor.api import CompactedError, ConflictError, MissingKeyError, Transaction
from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import print_json, printable, say
from nestor.protocol import limits

timeout_option = click.option(
    "-t", "--timeout", metavar="DURATION", help="Give up after this long; a bare number is seconds."
)
parse_option = click.option("--json", "is_json", is_flag=True, help="Read VALUE as JSON, not text.")


class _ValueVerb(Verb):
    """A verb that takes a negative number for a value, and any other dash for an option."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        for word in takewhile(lambda word: word != "--", args):
            if re.match(r"--?[^\d.]", word) and word.partition("=")[0] not in known:
                raise click.NoSuchOption(word, ctx=ctx)
        return super().parse_args(ctx, args)


@click.group(no_args_is_help=False)
def kvs() -> None:
    """Share values between jobs through the instance's key-value store.

    Keys are dotted. A missing key, a lost race and a timeout exit with status 1.

    \b
    Examples:
      nestor kvs put best.energy -1.5
      nestor kvs get best.energy
      nestor kvs fence ready --count 8
    """


@kvs.command(cls=Verb)
@click.argument("key")
@click.option("--default", metavar="TEXT", help="Print this if the key is missing.")
@json_option
def get(key: str, default: str | None, as_json: bool) -> None:
    """Print a value: text and bytes as they are, anything else as JSON."""
    store = instance().kvs
    with _exiting_if_unmet():
        _show(store.get(key) if default is None else store.get(key, default), as_json)


@kvs.command(cls=_ValueVerb)
@click.argument("words", nargs=-1, required=True, metavar="KEY VALUE [KEY VALUE]...")
@click.option("--file", type=click.File("rb"), help="Store its bytes as the value; - is stdin.")
@click.option("--if-absent", is_flag=True, help="Only if no KEY exists.")
@click.option("--if-equal", metavar="VALUE", help="Only if each KEY has this value.")
@parse_option
def put(
    words: tuple[str, ...],
    file: BinaryIO | None,
    if_absent: bool,
    if_equal: str | None,
    is_json: bool,
) -> None:
    """Store values, all in one commit."""
    if len(words) != 1 if file else len(words) % 2:
        raise click.UsageError("give each KEY a VALUE, or one KEY and a --file")
    keys = words[::2]
    values = [file.read(limits.VALUE_BYTES)] if file else [_read(w, is_json) for w in words[1::2]]
    transaction = Transaction()
    for key, value in zip(keys, values, strict=True):
        if if_absent:
            transaction.expect_version(key, 0)
        if if_equal is not None:
            transaction.expect(key, _read(if_equal, is_json))
        transaction.put(key, value)
    with _exiting_if_unmet():
        instance().kvs.commit(transaction)


@kvs.command(cls=Verb)
@click.argument("directory", default="")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Every key below, with its value.")
@json_option
def ls(directory: str, recursive: bool, as_json: bool) -> None:
    """List a directory. Its own directories end with a dot."""
    store = instance().kvs
    if as_json:
        print_json(_for_json(store.items(directory)) if recursive else store.list(directory))
    elif recursive:
        for key, value in store.items(directory).items():
            print(f"{key} = {_line(value)}")
    else:
        for name in store.list(directory):
            print(name)


@kvs.command(cls=Verb)
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@click.option("-r", "-R", "--recursive", is_flag=True, help="And every key below.")
def rm(keys: tuple[str, ...], recursive: bool) -> None:
    """Delete keys, all in one commit. A key that is missing is no error."""
    store, transaction = instance().kvs, Transaction()
    for key in keys:
        transaction.delete(key.removesuffix("."), recursive)
        if not recursive and store.list(key) and not store.entry(key.removesuffix(".")).version:
            raise click.UsageError(f"{key!r} is a directory; add --recursive")
    store.commit(transaction)


@kvs.command(cls=_ValueVerb)
@click.argument("key")
@click.argument("amount", default="1")
def incr(key: str, amount: str) -> None:
    """Add to a number, and print the sum. A missing key counts as 0."""
    print(instance().kvs.increment(key, _read(amount, is_json=True)))


@kvs.command(cls=_ValueVerb)
@click.argument("key")
@click.argument("value")
@parse_option
def append(key: str, value: str, is_json: bool) -> None:
    """Add a value to a list. A missing key counts as an empty one."""
    instance().kvs.append(key, _read(value, is_json))


@kvs.command(cls=Verb)
@click.argument("key", default="")
@click.option("--after", type=int, metavar="VERSION", help="Default: the present values first.")
@click.option("--count", type=click.IntRange(0, sys.maxsize), help="End after this many changes.")
@timeout_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
def watch(
    key: str, after: int | None, count: int | None, timeout: str | None, as_json: bool
) -> None:
    """Print each change to a key or a directory: its version, key and value."""
    with _exiting_if_unmet():
        for change in islice(instance().kvs.watch(key, after, timeout), count):
            if as_json:
                print_json(_for_json(change._asdict()))
            else:
                what = "deleted" if change.deleted else f"= {_line(change.value)}"
                print(change.version, change.key, what)
            sys.stdout.flush()


@kvs.command(cls=Verb)
@click.argument("key")
@timeout_option
@json_option
def wait(key: str, timeout: str | None, as_json: bool) -> None:
    """Wait until a key exists, and print its value."""
    with _exiting_if_unmet():
        _show(instance().kvs.wait(key, timeout), as_json)


@kvs.command(cls=Verb)
@click.argument("name")
@click.option("-n", "--count", type=int, required=True, help="How many parties there are.")
@click.option("--party", metavar="NAME", help="Default: this task's job and rank.")
@click.option(
    "--put", "writes", nargs=2, multiple=True, metavar="KEY VALUE", help="Write as it passes."
)
@parse_option
@timeout_option
def fence(
    name: str,
    count: int,
    party: str | None,
    writes: tuple[tuple[str, str], ...],
    is_json: bool,
    timeout: str | None,
) -> None:
    """Wait until every party has arrived. Their writes become visible together."""
    values = {key: _read(value, is_json) for key, value in writes}
    with _exiting_if_unmet():
        instance().kvs.fence(name, count, values, party=party, timeout=timeout)


@contextmanager
def _exiting_if_unmet() -> Iterator[None]:
    try:
        yield
    except (MissingKeyError, ConflictError, CompactedError, TimeoutError) as error:
        say(str(error))
        raise click.exceptions.Exit(1) from None


def _read(word: str, is_json: bool) -> Any:
    if not is_json:
        return word
    import json

    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        raise click.UsageError(f"{word!r:.60} is neither a number nor other JSON") from None


def _show(value: Any, as_json: bool) -> None:
    if as_json or not isinstance(value, str | bytes):
        print_json(_for_json(value))
    elif sys.stdout.isatty():
        print(*map(printable, os.fsdecode(value).removesuffix("\n").split("\n")), sep="\n")
    elif isinstance(value, bytes):
        sys.stdout.buffer.write(value)
    else:
        sys.stdout.buffer.write(value.encode(errors="surrogateescape") + b"\n")


def _line(value: Any) -> str:
    import json

    return printable(value) if isinstance(value, str) else json.dumps(_for_json(value))


def _for_json(value: Any) -> Any:
    """Bytes become {"base64": …}, and whatever else JSON lacks becomes text."""
    match value:
        case bytes():
            from base64 import b64encode

            return {"base64": b64encode(value).decode()}
        case dict():
            return {str(key): _for_json(each) for key, each in value.items()}
        case list() | tuple():
            return [_for_json(each) for each in value]
        case float() if math.isfinite(value):
            return value
        case None | int() | str():
            return value
    return str(value)
