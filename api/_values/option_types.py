"""What the declaration of an option is made of. api/options.py has the declarations."""

from collections.abc import Callable
from typing import Any, Literal

from nestor.api._values import values
from nestor.protocol.shape import Shape
from nestor.protocol.spec import Variant


# These two are plain classes because every command defines them, and a named tuple or a dataclass
# takes many times as long to define.
class ValueType:
    """How a value is written, and how it is read into what the spec's field holds.

    A `list` is a flag that may be repeated. A workflow file has to quote a `text`, but may give
    a `word` as a number.
    """

    def __init__(
        self,
        form: Literal["switch", "count", "number", "word", "text", "list"],
        metavar: str | None = None,
        read: Callable[[Any], Any] = str,
        with_unit: str | None = None,  # an example, for a value that means nothing without one
        choices: tuple[str, ...] = (),
    ) -> None:
        self.form, self.metavar, self.read = form, metavar, read
        self.with_unit, self.choices = with_unit, choices


class Option:
    """`field` is one of `JobSpec` or its `Shape`, or None if code of its own reads the option."""

    def __init__(self, flags: str, type: ValueType, field: str | None, help: str) -> None:
        self.flags, self.type, self.field, self.help = flags.split(), type, field, help
        # A placeholder may give each element of an array a value of its own for these.
        self.is_per_element = field in Shape._fields or field in Variant._fields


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
