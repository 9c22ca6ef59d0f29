"""Makes a forked process look and behave as if it had started a new interpreter."""

import atexit
import ctypes
import gc
import io
import os
import runpy
import signal
import struct
import subprocess
import sys
import threading
import traceback
import warnings
from functools import partial
from pathlib import Path

MESSAGE_BYTES = 2**16

_BROKERS = ("nestor.broker.supervisor", "nestor.broker.leader", "nestor.broker.follower")
_START_UP_PREFIXES = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "MALLOC_")
_PR_SET_MM, _PR_SET_MM_MAP = 35, 14
_WARNING_FILTERS, _SHOW_WARNING = warnings.filters[:], warnings.showwarning
_STREAMS = {
    name: (stream.encoding, stream.errors, stream.write_through)
    for name in ("stdin", "stdout", "stderr")
    if (stream := getattr(sys, f"__{name}__"))
}
_libc = ctypes.CDLL(None, use_errno=True)
_libc.sbrk.restype = ctypes.c_size_t
_kept = []  # what must not be freed for as long as the process lives


def start_up_variables(environment):
    """Those that Python or the C library reads only as it starts."""
    return {
        name: value for name, value in environment.items() if name.startswith(_START_UP_PREFIXES)
    }


class ForkingPopen(subprocess.Popen):
    """Runs a supervisor, leader or follower in the forked child, without the `exec`."""

    def __init__(self, args, *more, **options):
        environment = dict(options.get("env") or os.environ)
        starts_alike = start_up_variables(environment) == start_up_variables(os.environ)
        match args:
            case [sys.executable, "-Pm", name, *words] | [sys.executable, "-P", "-m", name, *words]:
                if name in _BROKERS and starts_alike:
                    run = partial(_run_module, name, words, options.get("preexec_fn"))
                    inherited = options.get("pass_fds", ())
                    options["preexec_fn"] = partial(become, args, environment, run, inherited)
        super().__init__(args, *more, **options)


def become(argv, environment, main, inherited=()):
    """In a child that has just been forked: drops what `exec` would, runs `main`, and exits."""
    status = 1
    try:
        gc.freeze()  # or the parent's garbage would close descriptors that have been reused
        _reset_signals()
        _close_descriptors(inherited)
        show_in_proc(argv, environment)
        os.environ.clear()
        os.environ.update(environment)
        _reopen_streams()
        warnings.filters[:], warnings.showwarning = _WARNING_FILTERS, _SHOW_WARNING
        atexit._clear()
        gc.enable()
        status = _status_of(main)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def show_in_proc(argv, environment):
    """Sets /proc/self/cmdline and environ, by which both Nestor and the tests find processes."""
    bounds = []
    for words in argv, [f"{name}={value}" for name, value in environment.items()]:
        data = b"".join(os.fsencode(word) + b"\0" for word in words)
        _kept.append(buffer := ctypes.create_string_buffer(data))
        bounds += ctypes.addressof(buffer), ctypes.addressof(buffer) + len(data)
    # The numbers are those of proc_pid_stat(5), and the order is that of `struct prctl_mm_map`.
    stat = dict(enumerate(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split(), 3))
    code_and_data = [int(stat[number]) for number in (26, 27, 45, 46, 47)]
    no_auxv, same_executable = (0, 0), -1
    layout = struct.pack(
        "12QIi", *code_and_data, _libc.sbrk(0), int(stat[28]), *bounds, *no_auxv, same_executable
    )
    size, zero = ctypes.c_ulong(len(layout)), ctypes.c_ulong(0)
    if _libc.prctl(_PR_SET_MM, ctypes.c_ulong(_PR_SET_MM_MAP), layout, size, zero):
        raise OSError(ctypes.get_errno(), "cannot set the command line")


def _run_module(module, words, prepare):
    if prepare:
        prepare()
    sys.argv = [module, *map(os.fsdecode, words)]
    runpy.run_module(module, run_name="__main__")


def _status_of(main):
    try:
        main()
        status = 0
    except SystemExit as exit:
        status = exit.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return int(status)


def _reset_signals():
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            handler = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, handler)
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_IGN)


def _close_descriptors(inherited):
    """`Popen` takes the closing of its own pipe as the news that the program has started."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in inherited:
            os.closerange(descriptor, descriptor + 1)  # the listing's own is closed already


def _reopen_streams():
    for number, (name, (encoding, errors, is_unbuffered)) in enumerate(_STREAMS.items()):
        _kept.append(getattr(sys, name))
        buffering = 0 if is_unbuffered and number else -1
        binary = open(number, "wb" if number else "rb", buffering, closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(binary, encoding, errors, "\n", number == 2, is_unbuffered)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
