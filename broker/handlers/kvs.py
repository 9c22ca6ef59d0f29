"""Requests to the key-value store."""

from collections.abc import Awaitable, Callable
from typing import Any

FUNCTIONS: list[Callable[..., Awaitable[Any]]] = []
