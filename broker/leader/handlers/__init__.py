"""What the leader does for each operation that a client can ask for."""

from collections.abc import Awaitable, Callable
from typing import Any

from nestor.broker.core.fan_out import requests
from nestor.broker.core.parent import requests as tenancy
from nestor.broker.core.requests import control, instance, submit
from nestor.broker.leader.handlers import glance, kvs, purge, queries, streams
from nestor.broker.leader.handlers.call import Call, validated
from nestor.protocol.errors import RefusedError

Handler = Callable[[Call], Awaitable[Any]]

_FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [
    *(submit.submit, queries.wait, glance.glance),
    *(control.cancel, control.signal, control.hold, control.release, control.update, control.retry),
    purge.purge,
    *(instance.info, instance.resources, instance.drain, instance.undrain, instance.plugins),
    *(instance.stop, instance.command_ended),
    *(streams.stdin, streams.execute, streams.read_output),
    *tenancy.FUNCTIONS,
    *requests.FUNCTIONS,
    *kvs.FUNCTIONS,
]
_WHILE_STARTING = ("info", "glance", "stop", "command_ended")
_HANDLERS: dict[str, Handler] = {
    **{f.__name__: validated(f, waits=f.__name__ not in _WHILE_STARTING) for f in _FUNCTIONS},
    **queries.HANDLERS,
}


def find_handler(operation: str) -> Handler:
    if operation not in _HANDLERS:
        raise RefusedError(
            f"there is no operation {operation!r:.40}; is the client a newer Nestor?"
        )
    return _HANDLERS[operation]
