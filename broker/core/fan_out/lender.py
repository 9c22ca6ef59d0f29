"""A fan-out on the parent's side.

The parent submits children that divide its resources among them. A child borrows chunks of
elements, runs each as an array of its own (which may fan out again), and reports outcomes as
ranges. Loans are kept in memory only. If a child dies, whatever it had not reported is lent again.
If the parent's leader dies, the next one lends nothing until each child has said what it holds.
"""

from nestor.broker.core.fan_out import lending
from nestor.broker.core.fan_out.loans import FanOut, Loans
from nestor.broker.core.fan_out.pace import MAX_PERIOD_SECONDS
from nestor.broker.core.fan_out.sizing import shapes_of_children
from nestor.broker.core.jobs import admission
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.protocol.errors import StorageError
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import ChildSpec, JobSpec
from nestor.protocol.states import FAILED
from nestor.storage.jobs.new_jobs import NewJob, checked_spec
from nestor.storage.jobs.work import StoreJobs

MAX_FRUITLESS_CHILDREN = 8  # beyond the first set; then the array fails rather than try for ever
DISK_RETRY_SECONDS = 1.0


class Lender:
    def __init__(self, state: State) -> None:
        self.fan_outs: dict[int, FanOut] = {}  # by the array that the user submitted
        self._state = state
        self._is_submitting = False
        state.hooks.job_changed.append(self._on_job_changed)

    def children(self) -> set[int]:
        return {job for fan_out in self.fan_outs.values() for job in fan_out.loans}

    def loans_of(self, array: Job) -> list[Loans]:
        fan_out = self.fan_outs.get(array.template.spec.origin or array.id)
        return list(fan_out.loans.values()) if fan_out else []

    def borrowers_of(self, array: Job, positions: IdSet) -> list[Job]:
        """The children that hold some of these elements."""
        return [
            loans.child
            for loans in self.loans_of(array)
            if loans.lent.get(array.id, IdSet()) & positions
        ]

    def inherit(self) -> set[int]:
        """Returns the children that this leader has adopted, whose loans it does not know."""
        every = [loans for fan_out in self.fan_outs.values() for loans in fan_out.loans.values()]
        for loans in every:
            loans.needs_inventory = bool(loans.child.attempts)
        return {loans.child.id for loans in every if loans.needs_inventory}

    def needs_children(self) -> bool:
        return any(map(self._missing_children, self.fan_outs.values()))

    def advance(self) -> None:
        for fan_out in list(self.fan_outs.values()):
            self._advance(fan_out)
            if not (fan_out.arrays or fan_out.loans):
                del self.fan_outs[fan_out.origin]
        if not self._is_submitting and self.needs_children():
            self._state.procedures.start(self._submit_children())

    def _on_job_changed(self, job: Job) -> None:
        spec = job.template.spec
        if spec.fan_out:
            origin = spec.origin or job.id
            fan_out = self.fan_outs.setdefault(origin, FanOut(origin, spec))
            if (spec.shape, spec.max_running) != (fan_out.spec.shape, fan_out.spec.max_running):
                for loans in fan_out.loans.values():
                    cancel(self._state, loans.child, None, "its array has changed")
            fan_out.arrays[job.id], fan_out.spec, fan_out.fruitless = job, spec, 0
        elif spec.child and (served := self.fan_outs.get(spec.child.serves or 0)):
            served.loans.setdefault(job.id, Loans(job))

    def _advance(self, fan_out: FanOut) -> None:
        state = self._state
        lending.revoke_cancelled(fan_out)
        for loans in [loans for loans in fan_out.loans.values() if loans.child.has_ended]:
            lending.take_all_back(state, fan_out, loans)
        for job in [job for job in fan_out.arrays.values() if job.has_ended]:
            del fan_out.arrays[job.id]
            fan_out.cancelled_seen = -1
        if fan_out.fruitless > fan_out.spec.fan_out[0] + MAX_FRUITLESS_CHILDREN:
            for job in fan_out.lendable():
                reason = "the children of its fan-out keep failing; see `nestor events`"
                lending.end(state, job, job.progress.ready.copy(), FAILED, reason)
        has_work = fan_out.lendable() or any(any(c.lent.values()) for c in fan_out.loans.values())
        # The children of a child stay, as its next chunk is on the way.
        is_needed = has_work or fan_out.spec.origin or (fan_out.arrays and fan_out.needs_inventory)
        is_late = self._is_too_late(fan_out, MAX_PERIOD_SECONDS + 1)  # and they have said so by now
        for loans in fan_out.loans.values():
            no_room = loans.child.count and state.dispatcher.refusal(loans.child.demand.shape)
            if no_room or not is_needed or (is_late and not any(loans.running.values())):
                cancel(state, loans.child, None, "its array needs it no more")

    def _is_too_late(self, fan_out: FanOut, by_seconds: float = 0) -> bool:
        """Whether the elements' time limit no longer fits before the instance's end."""
        horizon, limit = self._state.dispatcher.horizon, fan_out.spec.time_limit
        if horizon is None or limit is None:
            return False
        return self._state.now + limit > horizon + by_seconds

    def _missing_children(self, fan_out: FanOut) -> list[JobSpec]:
        spec = fan_out.spec
        if self._state.is_stopping or len(fan_out.loans) >= spec.fan_out[0]:
            return []
        if not fan_out.lendable() or self._is_too_late(fan_out):
            return []
        shapes = shapes_of_children(self._state, spec)
        for loans in fan_out.loans.values():
            shape = loans.child.demand.shape
            if shapes:
                shapes.remove(shape if shape in shapes else shapes[0])
        child = ChildSpec(keep_alive=True, ignore_failures=True, serves=fan_out.origin)
        return [
            JobSpec(shape, b"/", spec.environment, priority=spec.priority, bound=True, child=child)
            for shape in reversed(shapes)
        ]

    def _submit_children(self) -> Steps[None]:
        state, jobs, blobs = self._state, [], {}
        for fan_out in self.fan_outs.values():
            for spec in self._missing_children(fan_out):
                environment = fan_out.lendable()[0].template.environment
                blobs[environment.digest] = environment.packed
                jobs.append(NewJob(checked_spec(spec), (), f"fan-out of {fan_out.origin}", None))
        self._is_submitting = True
        try:
            accepted = yield from waits.transact(state, StoreJobs(state.now, jobs, blobs))
            admission.admit(state, accepted.intake)
            for stored in accepted.intake.jobs:
                if stored.id not in self.children():  # its array has ended meanwhile
                    cancel(state, state.jobs[stored.id], None, "its array needs it no more")
        except StorageError:
            yield from waits.until(state, lambda: False, DISK_RETRY_SECONDS)
        self._is_submitting = False
