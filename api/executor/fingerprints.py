"""Telling that a call equals one of an earlier run of the program.

A pickle will not do: it varies with the order of sets, with which equal strings are one object,
and with the line at which a function stands. A mistake here may recompute a result that the cache
has, but two calls that differ in what is sent never get the same fingerprint.
"""

import inspect
import marshal
import math
import os
import pickle
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any

from nestor.api.executor.functions import Identity, captured
from nestor.api.executor.messages import Version
from nestor.api.executor.pickling import (
    MARSHAL_WITHOUT_REFERENCES,
    MEMOIZED,
    Pickler,
    is_importable,
    is_sent_by_value,
)
from nestor.api.executor.released import first_module

DIGEST_BYTES = 16
_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_MOST_GROWTH, _SMALL_BYTES = 16, 2**18  # of a tree, against the pickle
_LITERALS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# Of a class: what differs from run to run, or only repeats the rest.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
    | {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_value2member_map_"}
    | {"__orig_bases__", "__parameters__", "__type_params__"}
)


def fingerprint(
    value: Any,
    pickle_bytes: int = 0,
    awaited: Sequence[Future[Any]] = (),
    versions: set[Version] | None = None,
) -> bytes:
    """A future counts with its place in `awaited`, since its result is added later.

    The value is written out as a tree, in which it does not matter which parts are shared. One
    that has a cycle, or shares so much that the tree dwarfs its pickle, is written as a graph.
    `versions` gains those of the imported functions that the fingerprint depends on.
    """
    entered = {id(future): (place, future) for place, future in enumerate(awaited)}
    try:
        tree = _Sink(_SMALL_BYTES + _MOST_GROWTH * pickle_bytes, versions)
        return _Fingerprinter(dict(entered), tree, as_tree=True).digest(value)
    except (ValueError, RecursionError, pickle.PicklingError):
        return _Fingerprinter(entered, _Sink(math.inf, versions), as_tree=False).digest(value)


def identify(value: Any, pickle_bytes: int, awaited: Sequence[Future[Any]] = ()) -> Identity:
    versions: set[Version] = set()
    return Identity(fingerprint(value, pickle_bytes, awaited, versions), tuple(versions))


def version_of(function: Any) -> Version | None:
    """None unless it is a function that is written in Python, under any decorators."""
    if not isinstance(function, (FunctionType, MEMOIZED)):
        return None
    inner = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
    if type(inner) is not FunctionType:
        return None
    defaults = marshal.dumps(_literal_defaults(inner), MARSHAL_WITHOUT_REFERENCES)
    code = inner.__code__
    return _version(function.__module__, function.__qualname__, code, code.co_filename, defaults)


@lru_cache(256)
def _version(module: str, name: str, code: CodeType, path: str, defaults: bytes) -> Version:
    """Each call asks for it. Equal code may stand in two files, so the path comes apart."""
    digest = blake2b(_digest_code(code) + defaults, digest_size=DIGEST_BYTES).digest()
    return Version(module, name, digest, os.fsencode(path), code.co_firstlineno)


class _Sink:
    def __init__(self, room_bytes: float, versions: set[Version] | None) -> None:
        self.hash = blake2b(digest_size=DIGEST_BYTES)
        self.room_bytes = room_bytes
        self.versions = versions

    def write(self, data: Any) -> None:
        piece = data.raw() if type(data) is pickle.PickleBuffer else data
        self.room_bytes -= len(piece)
        if self.room_bytes < 0:
            raise ValueError("the tree is too large")
        self.hash.update(piece)


class _Fingerprinter(Pickler):
    def __init__(self, entered: dict[int, tuple[int, Any]], sink: _Sink, *, as_tree: bool) -> None:
        super().__init__(sink)
        self.fast = self._as_tree = as_tree
        self._sink = sink
        self._entered = entered  # functions, classes and futures, numbered as they are met

    def digest(self, value: Any) -> bytes:
        self.dump(value)
        return self._sink.hash.digest()

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is set or kind is frozenset:
            # In a graph, a member may lead back to the set.
            can_sort = self._as_tree or _is_literal(tuple(value))
            return [kind.__name__, *sorted(map(self._digest_apart, value))] if can_sort else None
        if kind is CodeType:
            return _meaning(value)
        if not issubclass(kind, (FunctionType, type, Future, MEMOIZED)):
            return None
        if is_importable(value):
            self._note_version(value)
            return None if isinstance(value, type) else _definition(value)
        if isinstance(value, type) and not value.__flags__ & _DEFINED_IN_PYTHON:
            return None
        if id(value) in self._entered:
            return self._entered[id(value)][0]
        self._entered[id(value)] = len(self._entered), value
        if kind is FunctionType:
            return [value.__qualname__, vars(value), captured(value)]
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if name not in _INCIDENTAL}
            return [value.__module__, value.__qualname__, kind, value.__bases__, members]
        return [value.__wrapped__] if kind is MEMOIZED else None

    def _note_version(self, value: Any) -> None:
        versions = self._sink.versions
        if (
            versions is not None
            and (version := version_of(value))
            and not is_sent_by_value(version.module)
        ):
            versions.add(version)

    def _digest_apart(self, value: Any) -> bytes:
        sink = _Sink(self._sink.room_bytes, self._sink.versions)
        digest = _Fingerprinter(dict(self._entered), sink, as_tree=self._as_tree).digest(value)
        self._sink.room_bytes = sink.room_bytes
        return digest


def _definition(function: Any) -> list[Any]:
    """Its name, and what stands in its `def`, under any decorators. Not what it calls."""
    parts: list[Any] = [first_module(function.__module__), function.__qualname__]
    if type(inner := inspect.unwrap(function)) is FunctionType:
        parts += _digest_code(inner.__code__), _literal_defaults(inner)
    return parts


def _literal_defaults(function: FunctionType) -> list[Any]:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return list(filter(_is_literal, defaults))


_digest_code = lru_cache(256)(fingerprint)


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if type(value) is tuple else type(value) in _LITERALS


def _meaning(code: CodeType) -> list[Any]:
    """All of some code but where it stands in which file."""
    counts = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags]
    names = [code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars]
    return [code.co_code, code.co_exceptiontable, code.co_consts, counts, names]
