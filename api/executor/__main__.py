"""How a worker starts. It is run by its path, and imports nothing of Nestor's until it knows that
this is the client's Python, so that any other version gets as far as saying so."""

import pickle
import sys
import time


def main() -> None:
    started_at = time.monotonic()
    with open(sys.argv[1], "rb") as file:
        version, path, setup = pickle.load(file)
    if version != sys.version_info[:2]:
        sys.exit(
            "the worker has Python {}.{} and the client {}.{}, so they cannot exchange functions; "
            "make {} the same on every node".format(*sys.version_info[:2], *version, sys.executable)
        )
    sys.path[:] = path
    from nestor.api.executor.worker import work

    work(started_at, float(sys.argv[2]), *setup)


if __name__ == "__main__":
    main()
