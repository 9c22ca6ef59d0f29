"""The entry point of the `nestor` command. group.py has the table of verbs."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    # Most commands only import, ask once and exit. Searching the modules for garbage as they load,
    # and taking them apart at exit, would take a fifth of that time.
    gc.disable()
    from nestor.cli.group import run_verb

    gc.freeze()
    gc.set_threshold(20_000)  # more objects than the modules of a verb make
    gc.enable()
    status = run_verb()
    if "nestor.scheduler_plugins" not in sys.modules:  # a user's plugin may need an orderly exit
        with suppress(OSError):  # which also reports output that cannot be written
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    gc.freeze()
    sys.exit(status)
