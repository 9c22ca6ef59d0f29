"""What the declaration of an option is made of. api/options.py has the declarations."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from nestor.api._submit import values
from nestor.protocol.shape import Shape
from nestor.protocol.spec import Variant


class ValueType(NamedTuple):
    """How a value is written and read.

    A `list` is a flag that may be repeated. A workflow file has to quote a `text`, but may give
    a `word` as a number.
    """

    form: Literal["switch", "count", "number", "word", "text", "list"]
    metavar: str | None = None
    read: Callable[[Any], Any] = str  # into what the spec's field holds
    with_unit: str | None = None  # an example, for a value that means nothing without its unit
    choices: tuple[str, ...] = ()


class Option(NamedTuple):
    flags: str  # separated by spaces
    type: ValueType
    field: str | None  # of `JobSpec` or its `Shape`; None if code of its own reads the option
    help: str

    @property
    def is_per_element(self) -> bool:
        """Whether a placeholder may give each element of an array a value of its own."""
        return self.field in Shape._fields or self.field in Variant._fields


def declared(keywords: type) -> dict[str, Option]:
    """The declarations in a TypedDict of keywords, by keyword."""
    hints = keywords.__annotations__.items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}


SWITCH = ValueType("switch", read=bool)
COUNT = ValueType("count", "N", values.to_count)
NUMBER = ValueType("number", "N", values.to_number)
SIZE = ValueType("word", "SIZE", values.to_size, with_unit='"4G"')
DURATION = ValueType("word", "TIME", values.to_time_limit, with_unit='"90s" or "10m"')
MOMENT = ValueType("word", "WHEN", values.to_moment, with_unit='"+10m" or "17:30"')
FILE = ValueType("text", "FILE", values.to_path)
RATES = ValueType("list", "[FS=]RATE", values.to_rates, with_unit='"100MB/s"')
AMOUNTS = ValueType("list", "NAME=AMOUNT", values.to_amounts)
PROPERTIES = ValueType("list", "PROPERTY", values.to_properties)
WIDTHS = ValueType("word", "WIDTHS", values.to_levels)
WARNING = ValueType("word", "NAME@TIME", values.to_warning)
OPEN_MODE = ValueType("word", read=values.is_append_mode, choices=("truncate", "append"))
PLUGIN = ValueType("text", "PLUGIN")
