"""A stand-in for ssh, with which `mpirun` starts its daemons on the other nodes of its job."""

import os
import sys
from contextlib import closing
from itertools import dropwhile

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import BlockingWaiter, finish
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, RefusedError
from nestor.storage.state_dir import parse_uri

_FAILED = 255  # as ssh reports its own failures


def execute(arguments: list[str]) -> int:
    words = list(dropwhile(lambda word: word.startswith("-"), arguments))
    attempt, _, uri = os.environ.get("NESTOR_RSH_TARGET", "").partition(" ")
    if len(words) < 2 or not attempt.isdecimal():
        raise RefusedError("this takes HOST COMMAND, and works only in a job submitted with --once")
    argv = [b"/bin/sh", b"-c", os.fsencode(" ".join(words[1:]))]
    with closing(Session(BlockingWaiter(), *parse_uri(uri))) as session:
        request = operations.execute(attempt=int(attempt), node=words[0], argv=argv)
        return finish(session.call(request))


def main() -> int:
    try:
        return execute(sys.argv[1:])
    except NestorError as error:
        print(f"nestor: {error}", file=sys.stderr)
        return _FAILED


if __name__ == "__main__":
    sys.exit(main())
