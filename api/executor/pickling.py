"""Functions and values as bytes. cloudpickle does the work; this adds what a pool needs.

- A future, wherever it is in the arguments, stands for its result.
- The globals of `__main__` that the initializer used are seen by the calls.
- An object of a class from `__main__` comes back as one of that very class, not of a copy.
- An exception comes back whatever its `__init__` takes.
- A function of the script may be under `functools.cache`.
- `from random import random` names the worker's generator, not a copy of the client's.
"""

import marshal
import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache
from operator import attrgetter
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakSet

import cloudpickle

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError

MEMOIZED: Any = type(lru_cache(int))
_PLAIN = frozenset({int, float, bool, type(None)})
IMMUTABLE = _PLAIN | {complex, str, bytes, CodeType, ModuleType}
MARSHAL_WITHOUT_REFERENCES = 2  # in later formats, equal code may give unequal bytes

# The state of a worker, which the functions named in a pickle work on.
_inputs: Sequence[Any] = ()
_new_globals: list[dict[str, Any]] = []
_initialized_globals: dict[str, Any] = {}
_client_classes: WeakSet[type] = WeakSet()


def check_size(size_bytes: int, what: str) -> None:
    if size_bytes > limits.CALL_BYTES:
        raise RefusedError(
            f"{what} would be over the limit of {limits.CALL_BYTES:,} bytes; "
            "pass the path of a file instead"
        )


class _BoundedBuffer:
    """Refuses a large buffer as it is handed over, before any copy of it is made."""

    def __init__(self, what: str) -> None:
        self.pieces: list[Any] = []
        self._what = what
        self._size_bytes = 0

    def write(self, data: Any) -> None:
        piece = data.raw() if type(data) is pickle.PickleBuffer else data
        self._size_bytes += len(piece)
        check_size(self._size_bytes, self._what)
        self.pieces.append(piece)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is MEMOIZED and not is_importable(value):
            return _memoized, (value.__wrapped__, value.cache_parameters())
        if (kind is MethodType or kind is BuiltinMethodType) and (module := _exporter(value)):
            return getattr, (module, value.__name__)
        if (
            issubclass(kind, BaseException)
            and kind.__reduce__ is BaseException.__reduce__
            and kind.__reduce_ex__ is BaseException.__reduce_ex__
            and isinstance(kind.__init__, FunctionType)
        ):
            return _exception, (kind, value.args), vars(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and vars(value).get("__slots__") and type(reduced) is tuple:
            # cloudpickle would make a class without slots, whose objects do not fit the original.
            for namespace in (each for each in reduced[1] if type(each) is dict):
                namespace["__slots__"] = vars(value)["__slots__"]
        return reduced


class _Sender(Pickler):
    def __init__(self, what: str) -> None:
        self._what = what
        self._buffer = _BoundedBuffer(what)
        super().__init__(self._buffer)

    def to_bytes(self, value: Any) -> bytes:
        try:
            self.dump(value)
        except RefusedError:
            raise
        except Exception as error:
            error.add_note(f"Nestor could not pickle {self._what}.")
            raise
        return b"".join(self._buffer.pieces)


class _MainGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, (sys.modules["__main__"].__package__,)


class _ToWorker(_Sender):
    def __init__(self, what: str, futures: list[Future[Any]] | None) -> None:
        super().__init__(what)
        self._futures = futures
        self.globals_ref[id(vars(sys.modules["__main__"]))] = _MainGlobals()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle may drop the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value, MARSHAL_WITHOUT_REFERENCES),)
        if issubclass(type(value), Future):
            if self._futures is None:
                raise pickle.PicklingError("a future can only be given as an argument")
            self._futures.append(value)
            return _input, (len(self._futures) - 1,)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and type(reduced) is tuple and _is_found(value, "__main__"):
            return _client_class, reduced[:2], *reduced[2:]
        return reduced


class _ToClient(_Sender):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _client_classes:
            return _find_in_main, (value.__qualname__,)
        return super().reducer_override(value)


def dump_for_worker(value: Any, what: str) -> bytes:
    return pickle.dumps(value) if type(value) in _PLAIN else _ToWorker(what, None).to_bytes(value)


def dump_arguments(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[bytes, Sequence[Future[Any]]]:
    """The arguments, and the futures among them."""
    if not kwargs and _PLAIN.issuperset(map(type, args)):
        return pickle.dumps((args, kwargs)), ()
    futures: list[Future[Any]] = []
    return _ToWorker("the arguments", futures).to_bytes((args, kwargs)), futures


def dump_for_client(value: Any, what: str) -> bytes:
    return pickle.dumps(value) if type(value) in _PLAIN else _ToClient(what).to_bytes(value)


def load_from_client(data: bytes, inputs: Sequence[bytes] = ()) -> Any:
    global _inputs
    try:
        _inputs = inputs and list(map(pickle.loads, inputs))
        return pickle.loads(data)
    except Exception as error:
        error.add_note("The worker could not unpickle the call.")
        raise
    finally:
        _inputs = ()
        while _new_globals:
            _new_globals.pop().update(_initialized_globals)


def initialize(data: bytes) -> None:
    initializer, args = pickle.loads(data)
    scope = _new_globals.pop() if _new_globals else {}
    before = scope.copy()
    initializer(*args)
    for name, value in scope.items():
        can_be_filled = type(value) not in IMMUTABLE and not isinstance(value, FunctionType | type)
        if can_be_filled or name not in before or value is not before[name]:
            _initialized_globals[name] = value


def is_importable(value: Any) -> bool:
    """Whether it is a function or a class that a worker finds by its name."""
    if isinstance(value, MethodType | BuiltinMethodType) and _exporter(value):
        return True
    if not isinstance(value, (FunctionType, BuiltinMethodType, type, MEMOIZED)):
        return False
    return value.__module__ != "__main__" and _is_found(value, value.__module__)


def is_sent_by_value(module: str) -> bool:
    """Whether the user has told cloudpickle not to leave it to the worker to import."""
    registered = cloudpickle.list_registry_pickle_by_value()
    return any(f"{module}.".startswith(f"{name}.") for name in registered)


def _exporter(method: Any) -> ModuleType | None:
    """The module that offers a method of an object of its own as a function."""
    name = type(method.__self__).__module__
    module = None if name in ("__main__", "builtins") else sys.modules.get(name)
    return module if getattr(module, getattr(method, "__name__", ""), None) is method else None


def _is_found(value: Any, module: str) -> bool:
    """Whether a function or a class is what its name leads to in a module."""
    try:
        return attrgetter(value.__qualname__)(sys.modules[module]) is value
    except (AttributeError, KeyError):
        return False


# What pickles name. Cached results do too, so the last three keep their names.


def _input(number: int) -> Any:
    return _inputs[number]


def _main_globals(package: str | None) -> dict[str, Any]:
    _new_globals.append({"__name__": "__main__", "__package__": package})
    return _new_globals[-1]


def _client_class(make: Callable[..., type], args: tuple[Any, ...]) -> type:
    _client_classes.add(kind := make(*args))
    return kind


def _find_in_main(name: str) -> Any:
    return attrgetter(name)(sys.modules["__main__"])


def _memoized(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *args)
