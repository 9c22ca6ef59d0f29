"""The functions of a client's calls. Each is sent as it is when its call is submitted.

Pickling one by value costs several times all else in a call, so it is not done again while all
that the function reaches is immutable and has stayed the same. Only such a *constant* function is
kept by a worker. Any other is unpickled for each call, or one call would see what another changed.
"""

import dis
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from nestor.api.executor.messages import Version
from nestor.api.executor.pickling import IMMUTABLE, MEMOIZED, dump_for_worker, is_importable

_REMEMBERED = 256
_MOST_REACHED = 1000


class Identity(NamedTuple):
    """What a function or a value adds to the key of a call."""

    fingerprint: bytes
    versions: tuple[Version, ...]  # of the imported functions that the fingerprint depends on


@dataclass(eq=False)
class Function:
    number: int
    name: str
    kind: Hashable  # functions of a kind are expected to take equally long
    pickled: bytes  # the function, and whether it is constant
    identity: Identity | None = None  # only with a cache


class Functions:
    def __init__(self) -> None:
        self._numbers = count()
        self._by_pickle: WeakValueDictionary[Hashable, Function] = WeakValueDictionary()
        self._latest: dict[Hashable, tuple[list[object], Function]] = {}

    def prepare(self, function: Callable[..., Any]) -> Function:
        kind = _kind(function)
        reached: list[object] = []
        is_constant = _reach(function, reached, set())
        before, prepared = self._latest.get(kind, ((), None))
        if is_constant and prepared and _are_same(reached, before):
            return prepared
        pickled = dump_for_worker((function, is_constant), "the function")
        prepared = self._by_pickle.setdefault(  # a reloaded function differs only in its kind
            (kind, pickled), Function(next(self._numbers), _name(function), kind, pickled)
        )
        if is_constant:
            if len(self._latest) >= _REMEMBERED:
                self._latest.clear()
            self._latest[kind] = (reached, prepared)
        return prepared


def _are_same(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _kind(function: Any) -> Hashable:
    if type(function) is FunctionType:
        return id(function.__code__)
    return _kind(function.func) if isinstance(function, partial) else _name(function)


def _name(function: Any) -> str:
    if isinstance(function, partial):
        return _name(function.func)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _reach(value: Any, reached: list[object], entered: set[int]) -> bool:
    """Lists what a pickle of `value` would hold. False if any of it could change unnoticed."""
    kind = type(value)
    if kind in IMMUTABLE or id(value) in entered or is_importable(value):
        reached.append(value)
        return True
    if kind is FunctionType and not vars(value):
        entered.add(id(value))
        value = captured(value)
    elif kind is MEMOIZED:
        entered.add(id(value))
        reached.append(value)
        value = [value.__wrapped__]
    elif kind is not tuple:
        return False
    reached.append(len(value))
    return len(reached) + len(value) < _MOST_REACHED and all(
        _reach(each, reached, entered) for each in value
    )


def captured(function: FunctionType) -> list[Any]:
    """Its code and defaults, and the present values of its globals and free variables."""
    scope = function.__globals__
    values = [function.__code__, function.__defaults__, function.__kwdefaults__]
    values += map(scope.get, _global_names(function.__code__))
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            values.append(None)
    return values


@lru_cache(_REMEMBERED)
def _global_names(code: CodeType) -> tuple[str, ...]:
    names = [
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _global_names(constant)
    return tuple(dict.fromkeys(names))
