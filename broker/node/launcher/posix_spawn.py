"""Starting a process in a session of its own, on any build of Python.

`os.posix_spawn` can make a session only if Python was compiled against glibc 2.26 or later, and
portable builds such as conda's are not. What counts here is the C library that we run on.
"""

import ctypes
import operator
import os
import signal
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import compress, count

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_Opaque = ctypes.c_uint64 * 128  # larger than any libc's attributes, actions or set of signals

# Python ignores these, and an ignored signal stays ignored across exec.
_IGNORED = tuple(s for s in signal.valid_signals() if signal.getsignal(s) == signal.SIG_IGN)

_libc = ctypes.PyDLL(None)  # there is no other thread to hand the GIL to


def _make_attributes() -> "ctypes.Array[ctypes.c_uint64] | None":
    """None if this C library is too old to make a session."""
    attributes, signals = _Opaque(), _Opaque()
    _libc.posix_spawnattr_init(attributes)
    _libc.posix_spawnattr_setsigmask(attributes, signals)
    for number in _IGNORED:
        _libc.sigaddset(signals, number)
    _libc.posix_spawnattr_setsigdefault(attributes, signals)
    refused = _libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)
    return None if refused else attributes


_attributes = _make_attributes()


class Redirection:
    """Makes some descriptors a process's 0, 1, 2 and so on.

    It is made before a task's limits are taken on, as libc refuses a descriptor beyond the limit.
    """

    def __init__(self, descriptors: tuple[int, ...]) -> None:
        self.descriptors = descriptors
        self.actions = _Opaque()
        _libc.posix_spawn_file_actions_init(self.actions)
        for number, descriptor in enumerate(descriptors):
            _check(_libc.posix_spawn_file_actions_adddup2(self.actions, descriptor, number))

    def __del__(self) -> None:
        _libc.posix_spawn_file_actions_destroy(self.actions)


redirection = lru_cache(maxsize=256)(Redirection)  # the same few descriptors keep coming back


class _StringArray:
    """A C array of strings that ends in NULL, used again for each process.

    ctypes is slow to store a string, and most are the same as for the process before.
    """

    def __init__(self) -> None:
        self._strings: list[bytes] = []
        self._array = (ctypes.c_char_p * 1)()

    def fill(self, given: Collection[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
        strings = list(given)
        if len(strings) == len(self._strings):
            for changed in compress(count(), map(operator.ne, strings, self._strings)):
                self._array[changed] = strings[changed]
        else:
            self._array = (ctypes.c_char_p * (len(strings) + 1))()
            self._array[:-1] = list(strings)
        self._strings = strings
        return self._array


_argv, _envp = _StringArray(), _StringArray()


def spawn(argv: Sequence[bytes], entries: Collection[bytes], streams: Redirection) -> int:
    """The pid. `entries` are the environment, and the program is looked for on our own PATH."""
    if _attributes is None:
        return spawn_by_fork(argv, entries, streams)
    pid = ctypes.c_int()
    words, variables = _argv.fill(argv), _envp.fill(entries)
    _check(
        _libc.posix_spawnp(
            ctypes.byref(pid), argv[0], streams.actions, _attributes, words, variables
        )
    )
    return pid.value


def spawn_by_fork(argv: Sequence[bytes], entries: Collection[bytes], streams: Redirection) -> int:
    """The same, for a C library such as that of CentOS 7. It takes several times as long."""
    import subprocess

    def prepare() -> None:
        for number, descriptor in enumerate(streams.descriptors):
            os.dup2(descriptor, number)
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    process = subprocess.Popen(
        argv,
        env=dict(entry.partition(b"=")[::2] for entry in entries),
        close_fds=False,
        start_new_session=True,
        preexec_fn=prepare,
    )
    process.returncode = 0  # or `subprocess` would reap it before the launcher does
    return process.pid


def _check(error_number: int) -> None:
    if error_number:
        raise OSError(error_number, os.strerror(error_number))
