"""Telling that a call equals one of an earlier run of the program.

A pickle will not do: it varies with the order of sets, with which equal strings are one object,
and with the line at which a function stands. A mistake here may recompute a result that the cache
has, but two calls that differ in what is sent never get the same fingerprint.
"""

from concurrent.futures import Future
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from nestor.api.executor.functions import captured, is_importable

DIGEST_BYTES = 16
_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
# Of a class: what differs from run to run, or only repeats the rest.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
    | {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_value2member_map_"}
)


def fingerprint(*values: Any) -> bytes:
    try:
        return _Fingerprinter({}, as_tree=True).digest(values)
    except (ValueError, RecursionError):  # they hold a cycle
        return _Fingerprinter({}, as_tree=False).digest(values)


def fingerprint_function(function: Any) -> bytes:
    """Of an imported function, its own code counts too, though not that of what it calls."""
    return fingerprint(function, function.__code__ if type(function) is FunctionType else None)


class _Fingerprinter(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, entered: dict[int, int], *, as_tree: bool) -> None:
        self._hash = blake2b(digest_size=DIGEST_BYTES)
        super().__init__(_Sink(self._hash), protocol=5)
        self.fast = self._as_tree = as_tree
        self._entered = entered  # functions, classes and futures, numbered as they are met

    def digest(self, value: Any) -> bytes:
        self.dump(value)
        return self._hash.digest()

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is set or kind is frozenset:
            return [kind.__name__, *sorted(map(self._digest_apart, value))]
        if kind is CodeType:
            return _meaning(value)
        if not issubclass(kind, FunctionType | type | Future) or is_importable(value):
            return None
        if isinstance(value, type) and not value.__flags__ & _DEFINED_IN_PYTHON:
            return None
        if id(value) in self._entered:
            return self._entered[id(value)]
        self._entered[id(value)] = len(self._entered)
        if kind is FunctionType:
            return [value.__qualname__, vars(value), captured(value)]
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if name not in _INCIDENTAL}
            return [value.__module__, value.__qualname__, value.__bases__, members]
        return "future"

    def _digest_apart(self, value: Any) -> bytes:
        return _Fingerprinter(dict(self._entered), as_tree=self._as_tree).digest(value)


class _Sink:
    def __init__(self, digest: blake2b) -> None:
        self._digest = digest

    def write(self, data: Any) -> None:
        self._digest.update(data.raw() if hasattr(data, "raw") else data)


def _meaning(code: CodeType) -> list[Any]:
    """All of some code but where it stands in which file."""
    counts = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags]
    names = [code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars]
    return [code.co_code, code.co_exceptiontable, code.co_consts, counts, names]
