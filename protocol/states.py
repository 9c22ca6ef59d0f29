"""The states of a job, of an element and of an attempt."""

from typing import Final

PENDING: Final = "pending"
RUNNING: Final = "running"
COMPLETED: Final = "completed"
FAILED: Final = "failed"
TIMEOUT: Final = "timeout"
CANCELLED: Final = "cancelled"
# Only an attempt ends this way: it was cut off, and its element runs again.
INTERRUPTED: Final = "interrupted"
# Not a state: the reason of a job of which only the outcome is left, and the event that says so.
PURGED: Final = "purged"
# How the reason of a job begins that has completed, though some of its work may be missing.
BACKGROUND_KILLED: Final = "its background processes were killed"

ACTIVE: Final = (PENDING, RUNNING)
WORST_FIRST: Final = (FAILED, TIMEOUT, CANCELLED, COMPLETED)
STATES: Final = (PENDING, RUNNING, COMPLETED, FAILED, TIMEOUT, CANCELLED)

# The exit status that says "work is left; run me again" (EX_TEMPFAIL).
WORK_LEFT: Final = 75
