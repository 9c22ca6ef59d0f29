"""What a task takes over from the process that submitted it, beside the variables.

It travels inside the packed environment, under a key that no variable can have. Like the
variables, it is thus sent to a node once, and is no part of what makes two submits equal.
"""

import os
import resource
from typing import NamedTuple

from nestor.protocol.wire import pack, unpack

KEY = b"="
# The limits that srun passes on. Their numbers differ between processors, so they go by name.
LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
UNLIMITED = UNKNOWN_RANKS = -1

# Libraries start as many threads as these say. OpenMP's is the one that all others fall back to.
OPENMP_THREADS = b"OMP_NUM_THREADS"
THREAD_VARIABLES = (
    *(OPENMP_THREADS, b"MKL_NUM_THREADS", b"OPENBLAS_NUM_THREADS", b"GOTO_NUM_THREADS"),
    *(b"BLIS_NUM_THREADS", b"NUMEXPR_NUM_THREADS", b"NUMBA_NUM_THREADS", b"JULIA_NUM_THREADS"),
)
# Lists the counts that Nestor chose for a task, so that a job which it submits gets its own.
CHOSEN_THREADS = b"NESTOR_CHOSEN_THREADS"


class ProcessState(NamedTuple):
    umask: int | None = None
    soft_limits: tuple[tuple[str, int], ...] = ()
    mpirun_ranks: int = 0  # how many processes the command itself starts on the job's cores

    @classmethod
    def current(cls) -> "ProcessState":
        os.umask(umask := os.umask(0o077))
        soft = {name: resource.getrlimit(limit_number(name))[0] for name in LIMITS}
        return cls(umask, tuple((n, s if 0 <= s < 2**63 else UNLIMITED) for n, s in soft.items()))

    def is_valid(self) -> bool:
        numbers = (self.umask or 0, self.mpirun_ranks, *(soft for _, soft in self.soft_limits))
        is_known = all(name in LIMITS for name, _ in self.soft_limits)
        in_range = all(type(each) is int and -1 <= each < 2**63 for each in numbers)
        return is_known and in_range and 0 <= (self.umask or 0) <= 0o777

    def pack(self) -> bytes:
        return pack(self)

    @classmethod
    def take_from(cls, environment: dict[bytes, bytes]) -> "ProcessState":
        """Remove it from an environment. One that an earlier release stored has none."""
        packed = environment.pop(KEY, None)
        return cls(*unpack(packed)) if packed else cls()


def limit_number(name: str) -> int:
    return int(getattr(resource, f"RLIMIT_{name}"))
