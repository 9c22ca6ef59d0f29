"""Warnings about a request that is accepted, but may not do what its author meant."""

import sys
import warnings


class NestorWarning(UserWarning):
    """Nestor went ahead, but some of what was asked for will not happen."""


def warn(message: str) -> None:
    """The message is one line that names the cause and the cure."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nestor."):
        frame, level = frame.f_back, level + 1  # so that it points at the user's line
    warnings.warn(message, NestorWarning, stacklevel=level)
