"""All that `nestor top` shows of an instance, in one reply of bounded size."""

from functools import partial
from typing import Any

from nestor.broker.core.jobs import reasons
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model.state import State
from nestor.broker.leader.handlers.call import Call
from nestor.protocol.states import PENDING
from nestor.storage.jobs import glance as recorded


async def glance(call: Call, limit: int) -> dict[str, Any]:
    """Unlike `status` it forces no commit, as the next glance will see what this one missed."""
    recorded.check_limit(limit)
    leader, state = call.leader, call.leader.state
    queue = list(dict.fromkeys(job.id for job in state.dispatcher.first(limit)))
    seen = await leader.journal.read(partial(recorded.glance, limit=limit, queue=queue))
    now = leader.now()
    for record in seen["running"] + seen["queue"]:
        _bring_up_to_date(state, record)
    usage = recorded.summarize_usage(state.dispatcher.load(), limit)
    return {"at": now, "info": leader.lifecycle.info(), **usage, **seen}


def _bring_up_to_date(state: State, record: Any) -> None:
    job = state.jobs.get(int(record["id"]))
    if job is None:
        return
    if job.template.indexes:
        record["reason"] = next(iter(reasons.count_reasons(state, job)), None)
        if queue_entries(job):
            record["expected_start"] = reasons.explain(state, job).expected_start
    elif record["state"] == PENDING:
        record["reason"], record["expected_start"] = reasons.explain_element(state, job, 0)
    elif (attempt := job.progress.attempts.get(0)) and attempt.run:
        record["resources"] = attempt.run.allocation.totals()  # it may have grown or shrunk
