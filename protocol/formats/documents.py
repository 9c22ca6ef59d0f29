"""Checks a parsed TOML, YAML or JSON document against a model. Imports pydantic, which is slow."""

from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nestor.protocol.errors import RefusedError


class Section(BaseModel):
    """A table of a document. It refuses unknown keys, and values of the wrong type."""

    model_config = ConfigDict(strict=True, frozen=True)

    @classmethod
    def check(cls, document: object) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            steps = [step + 1 if isinstance(step, int) else step for step in first["loc"]]
            place = " ".join(" ".join(map(str, steps)).split())
            if first["type"] == "missing":
                raise RefusedError(f"{place} is missing; add it") from None
            cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if not isinstance(first["input"], dict | list):
                cause += f", not {first['input']!r:.60}"
            raise RefusedError(f"{place}: {cause}" if place else cause) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(table, dict):
            raise ValueError(f"should be a table with the keys {', '.join(known)}")
        fields = zip(known, cls.model_fields.values(), strict=True)
        missing = [key for key, field in fields if field.is_required() and key not in table]
        for key in table:
            if key in known:
                continue
            if meant := get_close_matches(str(key), known, n=1, cutoff=0.7):
                raise ValueError(f"unknown key {key!r:.60}; did you mean {meant[0]}?")
            if not missing:  # which is reported first
                raise ValueError(f"unknown key {key!r:.60}; use {', '.join(known)}")
        return table
