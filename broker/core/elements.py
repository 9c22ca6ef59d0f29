"""What tells the elements of a job apart: their indexes, their items and their files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nestor.protocol.arrays import Indexes, Items
from nestor.protocol.invocation import invoke
from nestor.protocol.placeholders import element_values
from nestor.protocol.spec import JobSpec


@dataclass(eq=False)
class Elements:
    """Inside the broker an element is known by its position, which counts from 0 with no gaps."""

    spec: JobSpec
    indexes: Indexes | None  # None unless the job is an array
    items: Items | None
    shared_streams: Sequence[int]  # that several elements write to one file

    @cached_property
    def size(self) -> int:
        return self.indexes.size if self.indexes else 1

    @property
    def replaces_shared_files(self) -> bool:
        return bool(self.shared_streams) and not self.spec.append

    def values(self, position: int, index: int | None) -> dict[bytes, bytes]:
        """What an element's placeholders stand for."""
        if index is None:
            return {}
        row = self.items.row(position) if self.items else ()
        return element_values(index, self.spec.columns, row)

    def paths(self, job: int, position: int, number: int) -> dict[int, bytes]:
        """By stream, the file of one attempt."""
        job_id = b"%d" % (self.spec.origin or job)
        values = self.values(position, self.indexes.index(position) if self.indexes else None)
        _, cwd, _, files = invoke(self.spec, (), values, job_id, b"%d" % number)
        return {
            stream: os.path.normpath(os.path.join(cwd, path))
            for stream, path in enumerate(files or ())
            if stream and path
        }
