"""Small traces, written as a test needs them."""

from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand
from nestor.simulator import Trace, TraceJob, simulate
from support.data import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "traces" / "io-mix.json"
EXAMPLE_MACHINE = EXAMPLE.with_name("small-cluster.toml")


def job(job_id, at, seconds, limit=None, **more):
    """`more` holds any fields of the job, of its demand and of its shape."""
    demand = {key: more.pop(key) for key in list(more) if key in Demand._fields}
    shape = Shape(**{key: more.pop(key) for key in list(more) if key in Shape._fields})
    return TraceJob(str(job_id), at, seconds, Demand(shape, limit, **demand), **more)


def replay(machine, jobs, scheduler="easy", max_running=None, **options):
    return simulate(Trace("test", machine, jobs, max_running or {}), scheduler, **options)


def starts(result):
    return [outcome.started_at for outcome in result.outcomes]


def swf_line(number, submit, run, size, limit=-1, *, allocated=-1, status=1, user=1):
    fields = [number, submit, -1, run, allocated, -1, -1, size, limit, -1, status, user]
    return " ".join(map(str, fields + [-1] * 6)) + "\n"
