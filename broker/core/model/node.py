"""A node as the leader knows it."""

from dataclasses import dataclass, field

from nestor.broker.core.model.attempt import Attempt
from nestor.resources.graph import Vertex


@dataclass(slots=True, eq=False)
class Node:
    vertex: Vertex
    is_present: bool = True
    is_lost: bool = False  # rather than gone by agreement
    attempts: dict[int, Attempt] = field(default_factory=dict)  # with an open part here
    environments: set[bytes] = field(default_factory=set)  # that its launcher knows
    questions: set[int] = field(default_factory=set)  # that it has yet to answer

    # Each of these keeps work away for a while.
    is_on_record: bool = False  # so that the next leader knows to wait for its inventory
    is_silent: bool = False  # not heard from lately, though its lease still runs
    is_refusing: bool = False  # its launcher has just sent work back
    is_suspect: bool = False  # jobs fail at once here; see nodes/health.py
    strays: set[int] = field(default_factory=set)  # attempts that no longer count, being killed

    @property
    def name(self) -> str:
        return self.vertex.name

    @property
    def is_in_doubt(self) -> bool:
        """Whether it gets no work for now, for a reason that will pass."""
        has_trouble = self.is_silent or self.is_refusing or self.is_suspect or bool(self.strays)
        return self.is_present and (has_trouble or not self.is_on_record)
