"""What the core does after every batch of events."""

from nestor.broker.core import elasticity, fan_out, health, members, referral, tenant
from nestor.broker.core.recall import recall_for_queue
from nestor.broker.core.starting import dispatch
from nestor.broker.core.state import State


def advance(state: State) -> None:
    state.run_timers()
    if not state.open:
        return
    if state.graph_is_stale:
        members.update_graph(state)
    if state.families:
        fan_out.advance(state)
    if state.probes:
        health.adjourn(state)
    if not (state.stopping or state.paused):
        dispatch(state)
        if state.elastic:
            recall_for_queue(state)
    if state.draining:
        state.draining = [run for run in state.draining if run.owner.run is run]
    if state.grow_requests:
        referral.follow_up(state)
    if state.tenant:
        tenant.advance(state)
        elasticity.advance(state)
    if state.graph_is_stale:
        state.at(state.now, lambda: None)
