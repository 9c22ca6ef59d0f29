"""The errors that users see. Each message is one line that names the cause and the cure."""


class NestorError(Exception):
    """The base of every error that Nestor raises on purpose."""


class RefusedError(NestorError):
    """The request or its input is at fault; nothing was changed."""


class NoInstanceError(NestorError):
    """No instance is running where one is needed."""


class StoppedError(NoInstanceError):
    """The instance stopped before the request was answered."""


class StorageError(NestorError):
    """The state directory cannot be read or written."""


class ConflictError(RefusedError):
    """A transaction's expectation did not hold; nothing was changed."""


class CompactedError(NestorError):
    """The store no longer has the history that a watch needs."""


class MissingKeyError(NestorError, KeyError):
    """The store has no such key."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would quote the message
