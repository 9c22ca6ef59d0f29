"""Warnings about a request that is accepted, but may not do what its author meant."""

import warnings


class NestorWarning(UserWarning):
    """Nestor went ahead, but some of what was asked for will not happen."""


def warn(message: str) -> None:
    """The message is one line that names the cause and the cure."""
    warnings.warn(message, NestorWarning, stacklevel=2)
