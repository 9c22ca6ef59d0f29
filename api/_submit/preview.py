"""What a submit would run, worked out without an instance."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from nestor.api._submit.specs import SharedOptions, SpecReader, command_of
from nestor.api._values.values import to_argv
from nestor.api.options import JobOptions, given
from nestor.protocol.invocation import invoke
from nestor.protocol.placeholders import fill
from nestor.protocol.spec import to_fields, unpack_spec
from nestor.protocol.spec_rules import check_spec


def preview(command: Any, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A record for the job, or for each element. `{id}` stays, as the job has none yet."""
    shared = SharedOptions(given(options, JobOptions))
    argv, name = command_of(to_argv(command), shared.options)
    spec = unpack_spec(SpecReader(None).pack_shared(shared, argv)[0])
    check_spec(spec)
    assert shared.array is not None
    elements = shared.array.elements() if spec.indexes else [(None, dict[bytes, bytes]())]
    label = os.fsencode(name) if name else os.path.basename(argv[0])
    for position, (index, values) in enumerate(elements):
        run = invoke(spec, tuple(argv), values, b"{id}", b"1")
        shape, time_limit, priority = spec.variant(position)
        files = [
            path and os.fsdecode(os.path.join(run.cwd, path)) for path in run.files or [None] * 3
        ]
        yield {
            "index": index,
            "name": os.fsdecode(fill(label, values)),
            "command": list(map(os.fsdecode, run.argv)),
            "cwd": os.fsdecode(run.cwd),
            **dict(zip(("input", "output", "error"), files, strict=True)),
            "env": {os.fsdecode(key): os.fsdecode(value) for key, value in run.variables.items()},
            "resources": {"tasks": 1, "cores_per_task": 1} | to_fields(shape),
            "time_limit": time_limit,
            "priority": priority,
        }
