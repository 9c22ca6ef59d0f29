"""The Python interface to an instance. docs/python.md is its guide."""

from nestor.api.async_client import AsyncClient, AsyncJob
from nestor.api.client import Client, Job, connect, start
from nestor.api.elastic import AsyncTenancy, DeniedError, Holdings, Tenancy
from nestor.api.kvs_values import Change, Entry, Transaction
from nestor.api.records import Event, JobStatus, Output
from nestor.api.submitting import PartlySubmittedError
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
    "Holdings",
    "Job",
    "JobStatus",
    "MissingKeyError",
    "NestorError",
    "NoInstanceError",
    "Output",
    "PartlySubmittedError",
    "RefusedError",
    "StoppedError",
    "StorageError",
    "Tenancy",
    "Transaction",
    "connect",
    "start",
]
