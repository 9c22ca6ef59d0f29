"""The tables of a jobspec: those of RFC 25, and the options of flux-shell-options(7)."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from nestor.protocol.formats.documents import Section

_ALLOWED_INSIDE = {
    "node": (["slot"],),
    "slot": (["core"], ["core", "gpu"]),
    "core": ([],),
    "gpu": ([],),
}

_Count = Annotated[int, Field(ge=1, lt=2**31)]


class Resource(Section):
    type: Literal["node", "slot", "core", "gpu"]
    count: int = Field(ge=0, lt=2**31)
    inside: list["Resource"] = Field(alias="with", default_factory=list)
    label: str | None = None
    unit: str | None = None
    exclusive: bool = False

    @model_validator(mode="after")
    def _follows_version_1(self) -> Self:
        if self.count == 0 and self.type != "gpu":
            raise ValueError(f"the count of a {self.type} should be at least 1")
        inside = sorted(resource.type for resource in self.inside)
        if inside not in _ALLOWED_INSIDE[self.type]:
            raise ValueError(
                f"a {self.type} with {', '.join(inside) or 'nothing'} is not version 1; "
                "nest an optional node, then a slot, then a core and an optional gpu"
            )
        return self


class _TaskCount(Section):
    per_slot: Literal[1] | None = None
    total: _Count | None = None

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if (self.per_slot is None) == (self.total is None):
            raise ValueError("should have either per_slot or total")
        return self


class Task(Section):
    command: list[str] = Field(min_length=1)
    slot: str
    count: _TaskCount


class Dependency(Section):
    scheme: str
    value: str


class OpenSection(Section):
    """A table to which sites and plugins add keys. It refuses only a misspelling of its own."""

    model_config = ConfigDict(extra="allow")

    @property
    def others(self) -> dict[str, Any]:
        return self.model_extra or {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(table, dict):
            raise ValueError(f"should be a table with keys such as {', '.join(known)}")
        for key in table:
            if key not in known and (meant := get_close_matches(str(key), known, n=1, cutoff=0.8)):
                raise ValueError(f"unknown key {key!r:.60}; did you mean {meant[0]}?")
        return table


class Stream(OpenSection):
    type: Literal["file", "kvs", "term"] = "file"
    path: str | None = None


class Output(OpenSection):
    stdout: Stream = Stream()
    stderr: Stream = Stream()
    mode: Literal["truncate", "append"] | None = None


class _Stdin(Section):
    type: Literal["file", "service"] = "file"
    path: str | None = None


class _Input(OpenSection):
    stdin: _Stdin = _Stdin()


class PerResource(Section):
    type: Literal["node", "core"]
    count: _Count = 1


class _Signal(Section):
    signum: _Count | None = None
    timeleft: float | str = 60


class ShellOptions(OpenSection):
    input: _Input = _Input()
    output: Output = Output()
    per_resource: PerResource | None = Field(None, alias="per-resource")
    rlimit: Any = None
    signal: _Signal | None = None

    @field_validator("signal", mode="before")
    @classmethod
    def _may_be_a_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, int) else value


class _Shell(Section):
    options: ShellOptions = ShellOptions.model_validate({})


class _Job(OpenSection):
    name: str | None = None


class System(OpenSection):
    duration: float = Field(ge=0, allow_inf_nan=False)  # 0 is unlimited
    cwd: str | None = None
    environment: dict[str, str | None] | None = None
    dependencies: list[Dependency] = Field(default_factory=list)
    constraints: dict[str, Any] = Field(default_factory=dict)
    files: dict[str, dict[str, Any]] = Field(default_factory=dict)  # RFC 37
    preemptible_after: float | None = Field(None, alias="preemptible-after")
    job: _Job = _Job()
    shell: _Shell = _Shell()


class _Attributes(Section):
    system: System
    user: Any = None


class Jobspec(Section):
    version: Literal[1]
    resources: list[Resource] = Field(min_length=1, max_length=1)
    tasks: list[Task] = Field(min_length=1, max_length=1)
    attributes: _Attributes
