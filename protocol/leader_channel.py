"""What a supervisor and its leader tell each other, on a socket that shows either's death."""

from typing import Any, NamedTuple

from nestor.protocol.wire import Codec, frame


class Begin(NamedTuple):
    settings: bytes
    plan: tuple[Any, ...]
    owner_number: int
    socket_path: str
    is_restart: bool
    waited_out_lease: bool  # so the brokers of the last owner have killed their tasks


class CommandEnded(NamedTuple):
    status: int


class Stop(NamedTuple):
    reason: str
    by_signal: bool


class PassSignal(NamedTuple):
    number: int


class Ready(NamedTuple):
    command: tuple[bytes, ...]  # empty if there is none to run
    cwd: bytes


class Stopping(NamedTuple):
    """A client has stopped the instance, which a later leader must be told too."""

    reason: str


class Notice(NamedTuple):
    message: str


class Finished(NamedTuple):
    status: int
    message: str | None
    command_may_finish: bool  # COMMAND itself asked for the stop


class Failed(NamedTuple):
    message: str
    lacks_room: bool  # on the disk, so that a later leader may do better


Message = Begin | CommandEnded | Stop | PassSignal | Ready | Stopping | Notice | Finished | Failed
CODEC: Codec[Message] = Codec(
    {
        0: Begin,
        1: CommandEnded,
        2: Stop,
        3: PassSignal,
        4: Ready,
        5: Notice,
        6: Finished,
        7: Failed,
        8: Stopping,
    }
)


def encode(message: Message) -> bytes:
    return frame(CODEC.pack([message]))
