"""The entry point of the `nestor` command. group.py has the table of verbs."""

import gc
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Most commands only import, ask once and exit. Searching the modules for garbage, as they load
    # and again at exit, would take a fifth of that time.
    gc.disable()
    from nestor.cli.group import run_verb

    gc.freeze()
    gc.enable()
    status = run_verb()
    gc.freeze()
    sys.exit(status)
