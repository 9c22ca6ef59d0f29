"""The Python interface to an instance. docs/python.md is its guide."""

from typing import TYPE_CHECKING

from nestor.api._submit.submitting import PartlySubmittedError
from nestor.api.async_client import AsyncClient, AsyncJob
from nestor.api.client import Client, Job, connect, start
from nestor.api.elastic import AsyncTenancy, DeniedError, Holdings, Tenancy
from nestor.api.records import Event, JobStatus, Output, Purged
from nestor.protocol.errors import (
    CompactedError,
    ConflictError,
    MissingKeyError,
    NestorError,
    NoInstanceError,
    RefusedError,
    StoppedError,
    StorageError,
)
from nestor.protocol.notices import NestorWarning

if TYPE_CHECKING:
    from nestor.api.executor.calls import WorkerError
    from nestor.api.executor.pool import Executor
    from nestor.api.kvs_values import Change, Entry, Transaction
    from nestor.api.workflow import Workflow

# Imported on first use, so that no command pays for them.
_MODULES_OF_LAZY_NAMES = {
    **dict.fromkeys(("Change", "Entry", "Transaction"), "nestor.api.kvs_values"),
    "Executor": "nestor.api.executor.pool",
    "WorkerError": "nestor.api.executor.calls",
    "Workflow": "nestor.api.workflow",
}

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "AsyncTenancy",
    "Change",
    "Client",
    "CompactedError",
    "ConflictError",
    "DeniedError",
    "Entry",
    "Event",
    "Executor",
    "Holdings",
    "Job",
    "JobStatus",
    "MissingKeyError",
    "NestorError",
    "NestorWarning",
    "NoInstanceError",
    "Output",
    "PartlySubmittedError",
    "Purged",
    "RefusedError",
    "StoppedError",
    "StorageError",
    "Tenancy",
    "Transaction",
    "WorkerError",
    "Workflow",
    "connect",
    "start",
]


if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES_OF_LAZY_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(_MODULES_OF_LAZY_NAMES[name]), name)
        return value
