"""Where features take part in the life of a job, without the plain path knowing of them.

A feature adds its methods to these lists when it is made. To find both ends of a hook, search for
its name.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.job import Job
from nestor.protocol.orders import Ended
from nestor.storage.jobs.rows import Rows


@dataclass(frozen=True)
class Hooks:
    # A job was admitted, or has another spec or other elements to run.
    job_changed: list[Callable[[Job], None]] = field(default_factory=list)

    # An attempt has been placed. True means that the feature sends its `Launch` orders.
    takes_launch: list[Callable[[Attempt], bool]] = field(default_factory=list)

    # A part has ended, on a node that is not the first. True means that the attempt goes on.
    takes_part_end: list[Callable[[Attempt, str, Ended], bool]] = field(default_factory=list)

    time_limit_changed: list[Callable[[Attempt], None]] = field(default_factory=list)

    # An attempt's last part has ended, and it has given up its resources.
    exited: list[Callable[[Attempt], None]] = field(default_factory=list)

    # An attempt has exited on its own. True means that the feature will `conclude` or `kill` it.
    holds_outcome: list[Callable[[Attempt], bool]] = field(default_factory=list)

    # An attempt's outcome is being settled. A reason takes the place of what its tasks report.
    reviews_outcome: list[Callable[[Attempt], KillReason | None]] = field(default_factory=list)

    # A node has begun a new session, and may have missed orders.
    node_reconnected: list[Callable[[str], None]] = field(default_factory=list)

    committed: list[Callable[[Rows], None]] = field(default_factory=list)
    horizon_moved: list[Callable[[], None]] = field(default_factory=list)
    stopping: list[Callable[[str], None]] = field(default_factory=list)  # with the reason
