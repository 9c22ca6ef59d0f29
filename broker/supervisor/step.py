"""`srun nestor start`, in which every rank of a step runs the command."""

import contextlib
import os
import socket

from nestor.broker.sites import detect
from nestor.protocol.settings import Settings


def step_role(settings: Settings) -> tuple[Settings, int | None]:
    """Makes one instance of all the ranks.

    Rank 0 goes on to supervise, with these settings. Any other gets the status to exit with, once
    it has served as its node's broker or has left that to a neighbour.
    """
    if settings.parent_job is not None or settings.emulate or settings.hosts:
        return settings, None
    site = detect()
    if site is None or (step := site.step()) is None:
        return settings, None
    settings = settings._replace(generation=f"step-{step.id}")
    if step.local_rank:
        return settings, 0
    # The rank may be bound to one core of the node's share. The kernel keeps us within the share.
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    if step.rank == 0:
        return settings, None
    from nestor.broker.follower.main import follow_step  # ZeroMQ, which a supervisor does not need

    own_host = site.own_host(socket.gethostname())
    return settings, follow_step(settings, own_host.name if own_host else "")
