"""Output files that could have several writers, so that the leader has to write them.

The core says what to copy, and broker/leader/collector does it.
"""

from nestor.broker.core.effects import CopyOutput, ForgetSharedFiles, RewriteSharedFiles
from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.invocation import file_patterns


def collected_streams(attempt: Attempt) -> tuple[int, ...]:
    template = attempt.job.template
    if template.spec.append or (len(attempt.nodes) > 1 and not attempt.is_one_process):
        return tuple(file_patterns(template.spec))
    return tuple(template.shared_streams)


def copy(state: State, attempt: Attempt, *, has_ended: bool = False, is_last: bool = False) -> None:
    job, template = attempt.job, attempt.job.template
    if template.replaces_shared_files and not job.progress.has_shared_files:
        job.progress.has_shared_files = True
        state.effects.append(RewriteSharedFiles(job.id, template))
    paths = template.paths(job.id, attempt.position, attempt.tries.number)
    own = {s: paths[s] for s in attempt.collected if s not in template.shared_streams}
    shared = {s: paths[s] for s in attempt.collected if s in template.shared_streams}
    parts, appends = dict(attempt.output), template.spec.append
    state.effects.append(
        CopyOutput(attempt.id, job.id, own, shared, appends, parts, has_ended, is_last)
    )


def on_reopened(state: State, job: Job) -> None:
    """Elements that had ended will run again, so their output must leave the shared files."""
    if job.progress.has_shared_files:
        state.effects.append(RewriteSharedFiles(job.id, job.template))


def on_forgotten(state: State, job: Job) -> None:
    if job.progress.has_shared_files:
        state.effects.append(ForgetSharedFiles(job.id))
