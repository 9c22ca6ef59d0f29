"""What the core does after every batch of events."""

from nestor.broker.core.child import elastic, own_grant
from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs.starting import dispatch
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import health, members
from nestor.broker.core.parent import shortfall
from nestor.broker.core.parent.reclaim import recall_for_queue


def advance(state: State) -> None:
    state.run_timers()
    if not state.open:
        return
    if state.graph_is_stale:
        members.update_graph(state)
    if state.families:
        lender.advance(state)
    if state.probes:
        health.adjourn(state)
    if not (state.stopping or state.paused):
        dispatch(state)
        if state.elastic:
            recall_for_queue(state)
    if state.draining:
        state.draining = [run for run in state.draining if run.owner.run is run]
    if state.grow_requests:
        shortfall.follow_up(state)
    if state.tenant:
        own_grant.advance(state)
        elastic.advance(state)
    if state.graph_is_stale:
        state.at(state.now, lambda: None)
