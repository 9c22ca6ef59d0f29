"""Requests that reach through to a running attempt: its input, and processes for `mpirun`."""

from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.requests.context import Context, in_steps
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import match_hosts
from nestor.protocol.ids import parse_id
from nestor.protocol.orders import Execute, Input

_NODE_WAS_LOST = 255  # as ssh has it


def stdin(context: Context, *, job: str, data: bytes) -> Steps[bool]:
    """A piece of input arrives once, whatever breaks on its way."""
    state, target = context.state, context.state.jobs.get(parse_id(job).job)
    if target is None:
        return False
    yield from waits.until(state, lambda: target.has_ended or target.progress.running)
    attempt, spec = state.attempt_at(target, 0), target.template.spec
    if attempt is None or not spec.attached or spec.input:
        return False
    if attempt.id in state.changes.attempts or state.committing:
        # Or the next leader could start it over, on half its input.
        yield from waits.commit_patiently(state)
    node, piece = attempt.nodes[0], (context.envelope.client, context.envelope.id)
    wants_more = None
    while wants_more is None and node in attempt.open_nodes:
        wants_more = yield from waits.ask_node(
            state, node, lambda question: Input(question, attempt.id, data, piece)
        )
    return bool(wants_more)


def execute(context: Context, *, attempt: int, node: str, argv: list[bytes]) -> Steps[int]:
    running = context.state.attempts.get(attempt)
    found = match_hosts([node], running.open_nodes).get(node) if running else None
    if found is None or not argv:
        raise RefusedError(f"{node} is not a node of this job; leave the host list to Nestor")
    status = yield from waits.ask_node(
        context.state, found, lambda question: Execute(question, attempt, tuple(argv))
    )
    return _NODE_WAS_LOST if status is None else int(status)


SERVED = [in_steps(operations.stdin, stdin), in_steps(operations.execute, execute)]
