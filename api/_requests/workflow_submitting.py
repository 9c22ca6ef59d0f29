"""Sending a workflow: one message, with its jobs in the order in which they are to take turns.

Dependencies travel beside the specs and not in them, so jobs with equal options share one spec.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from difflib import get_close_matches
from typing import Any, NamedTuple

from nestor.api._submit.specs import SharedOptions, SpecReader, command_of
from nestor.api._submit.submitting import Message, send, show_notices
from nestor.api._transport.session import Session
from nestor.api._values import values
from nestor.api.options import JobOptions, given
from nestor.api.workflow import Workflow, WorkflowJob
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes, Ranges
from nestor.protocol.critical_path import Step, critical_path_order
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.ids import JobId, parse_id
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import Dependency, unpack_spec

_BESIDE_THE_SPEC = {"dependency", "estimate", "key"}
_TARGET = re.compile(r"(.*?)(_[0-9]+|_\[.*\])?", re.DOTALL)  # a job, and some of its elements


async def submit_workflow(
    session: Session, workflow: Workflow, options: Mapping[str, Any]
) -> dict[str, Submitted]:
    """By name, in the order in which the jobs were added."""
    if not isinstance(workflow, Workflow):
        raise RefusedError(
            f"{workflow!r:.60} is no Workflow; `Workflow.read` reads one from a file"
        )
    defaults = _over(workflow._defaults, given(options, JobOptions))
    with naming(workflow._source) if workflow._source else nullcontext():
        planner = _Planner(SpecReader(session.state_dir), defaults, workflow._jobs)
        names, message = await session.waiter.offload(planner.plan)
        reply = await (await send(session, message.request(session), may_wait=True))
    show_notices(reply)
    accepted = dict(zip(names, reply, strict=True))
    return {name: accepted[name] for name in workflow._jobs}


def preview_workflow(workflow: Workflow, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    from nestor.api._submit.preview import preview

    defaults = _over(workflow._defaults, given(options, JobOptions))
    with naming(workflow._source) if workflow._source else nullcontext():
        # Its messages name the job that is at fault, and it finds any cycle.
        _Planner(SpecReader(None), dict(defaults), workflow._jobs).plan()
    for name, job in workflow._jobs.items():
        own = _over(defaults, job.options).items()
        yield from preview(
            job.argv, {k: v for k, v in own if k not in _BESIDE_THE_SPEC} | {"name": name}
        )


def _over(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Options over others. Dependencies and variables add up, and the rest are replaced."""
    options = {**lower, **upper}
    if "dependency" in lower and "dependency" in upper:
        options["dependency"] = [d for o in (lower, upper) for d in values.to_list(o["dependency"])]
    if "env" in lower and "env" in upper:
        options["env"] = [*_env_rules(lower["env"]), *_env_rules(upper["env"])]
    return options


def _env_rules(env: Any) -> list[Any]:
    if not isinstance(env, Mapping):
        return values.to_list(env)
    word = values.to_word
    return [b"-" + word(n) if v is None else word(n) + b"=" + word(v) for n, v in env.items()]


class _Spec(NamedTuple):
    number: int  # in the message
    time_limit: float | None
    ranges: Ranges
    indexes: Indexes | None
    rounds: int  # of elements, one after another, that an array's most running forces


class _Planned(NamedTuple):
    spec: _Spec
    argv: list[bytes]
    dependencies: list[Dependency]  # -1 is the job that was added first, and so on
    key: str | None
    step: Step


class _Planner:
    def __init__(
        self, reader: SpecReader, defaults: dict[str, Any], jobs: Mapping[str, WorkflowJob]
    ) -> None:
        self._reader = reader
        self._name_prefix = f"{defaults.pop('name')}/" if "name" in defaults else ""
        self._key_prefix = f"{defaults.pop('key')}/" if "key" in defaults else None
        self._defaults = defaults
        self._jobs = jobs
        self._names = list(jobs)
        self._positions = {name: position for position, name in enumerate(jobs)}
        self._message = Message()
        self._specs: dict[bytes, _Spec] = {}
        self._latest: SharedOptions | None = None
        self._dependency_count = 0

    def plan(self) -> tuple[list[str], Message]:
        """The names in the order of the message, and the message."""
        planned = []
        for name, job in self._jobs.items():
            with naming(f"job {name:.60}"):
                planned.append(self._read(name, job))
        for each in planned:
            for dependency in each.dependencies:
                if dependency.job < 0:
                    _check_elements(each, dependency, planned[-dependency.job - 1])
        order = critical_path_order([each.step for each in planned])
        renumbered = {-position - 1: -turn - 1 for turn, position in enumerate(order)}
        names, after = [], []
        for spec, argv, dependencies, key, (name, _, _) in map(planned.__getitem__, order):
            self._message.jobs.append((spec.number, argv, self._name_prefix + name, key))
            own = [Dependency(kind, renumbered.get(job, job), at) for kind, job, at in dependencies]
            after.append(tuple(own))
            names.append(name)
        self._message.after = after
        return names, self._message

    def _read(self, name: str, job: WorkflowJob) -> _Planned:
        options = _over(self._defaults, job.options)
        argv, _ = command_of(job.argv, options)
        spec = self._spec(options, argv)
        dependencies = self._reader.read_dependencies(options.get("dependency", ()), self._locate)
        self._dependency_count += len(dependencies)
        if self._dependency_count > limits.WORKFLOW_DEPENDENCIES:
            raise RefusedError(
                f"a workflow has at most {limits.WORKFLOW_DEPENDENCIES:,} dependencies; "
                "put one job between two stages, or make arrays of them"
            )
        after: dict[int, bool] = {}
        for kind, target, _ in dependencies:
            if target < 0:
                after[-target - 1] = kind != "afterstart" or after.get(-target - 1, False)
        seconds = spec.time_limit
        if "estimate" in options:
            with naming("estimate"):
                seconds = values.to_seconds(options["estimate"])
        key = options.get("key", self._key_prefix and self._key_prefix + name)
        step = Step(name, seconds and seconds * spec.rounds, after)
        return _Planned(spec, argv, sorted(dependencies, key=self._by_name), key, step)

    def _by_name(self, dependency: Dependency) -> tuple[str, str, int]:
        """One order however they were listed, or a replay would take the job for a new one."""
        kind, job, index = dependency
        return self._names[-job - 1] if job < 0 else str(job), kind, -1 if index is None else index

    def _spec(self, options: Mapping[str, Any], argv: list[bytes]) -> _Spec:
        request = {name: value for name, value in options.items() if name not in _BESIDE_THE_SPEC}
        # Neighbours mostly share their options, and reading those is most of a job's cost.
        if self._latest is None or not _are_same(self._latest.options, request):
            self._latest = SharedOptions(request)
        packed, blobs = self._reader.pack_shared(self._latest, argv)
        if packed not in self._specs:
            self._specs[packed] = _describe(self._message.number(packed, blobs), packed)
        return self._specs[packed]

    def _locate(self, word: str) -> JobId:
        """A name, `name_7` or `name_[1-9]`; else the id of a job that exists."""
        if word in self._positions:
            return JobId(-self._positions[word] - 1)
        match = _TARGET.fullmatch(word)
        assert match
        name, elements = match.groups("")
        if name in self._positions:
            return parse_id(f"0{elements}")._replace(job=-self._positions[name] - 1)
        if name.isdecimal():
            return parse_id(word)
        names = {name.lower(): name for name in self._names}
        meant = [names[each] for each in get_close_matches(word.lower(), names, n=1)]
        cure = f"did you mean {meant[0]:.60}?" if meant else "name one of its jobs, or give an id"
        raise RefusedError(f"the workflow has no job {word!r:.60} to depend on; {cure}")


def _are_same(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Stricter than `==`, which takes 1 for 1.0 and fails on NumPy's arrays."""
    return one.keys() == other.keys() and all(
        value is other[name] or (type(value) is type(other[name]) is str and value == other[name])
        for name, value in one.items()
    )


def _describe(number: int, packed: bytes) -> _Spec:
    spec = unpack_spec(packed)
    indexes = Indexes(spec.indexes) if spec.indexes else None
    rounds = -(-indexes.size // max(spec.max_running, 1)) if indexes and spec.max_running else 1
    longest = max((each.time_limit or 0 for each in spec.all_variants), default=0)
    return _Spec(number, longest or None, spec.indexes, indexes, rounds)


def _check_elements(job: _Planned, dependency: Dependency, target: _Planned) -> None:
    """The leader would refuse these too, but by ids that the user has never seen."""
    ours, theirs, index = job.spec.indexes, target.spec.indexes, dependency.element
    if index is not None and (theirs is None or theirs.position(index) is None):
        raise RefusedError(
            f"job {job.step.name:.60}: {target.step.name:.60} has no element {index}; "
            "depend on an index of its array, or on all of it"
        )
    if dependency.kind == "aftercorr" and not (
        ours and len(ours.positions(target.spec.ranges)) == ours.size
    ):
        raise RefusedError(
            f"job {job.step.name:.60}: aftercorr:{target.step.name:.60} needs two arrays, "
            "and an element there for each one here"
        )
