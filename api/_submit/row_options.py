"""Resources that an array's rows give, as in `-c {cores} -t {wall}`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from nestor.api._submit.array_options import Array
from nestor.api._values.values import texts
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.placeholders import Values, fields, fill, unknown_names
from nestor.protocol.spec import Variant
from nestor.protocol.spec_rules import check_variant

Options = Mapping[str, Any]


def read_variants(
    row_options: Options, array: Array, to_variant: Callable[[Options], Variant]
) -> dict[str, Any]:
    """The fields of the spec. `to_variant` gets the options with one row's values in them."""
    used = _check_names(row_options, array)
    if Indexes(array.indexes).size > limits.ELEMENTS_WITH_RESOURCES:
        raise RefusedError(
            f"at most {limits.ELEMENTS_WITH_RESOURCES:,} elements can each give their resources; "
            "split the array"
        )
    variants: dict[Variant, int] = {}
    by_cells: dict[tuple[bytes, ...], bytes] = {}
    numbers = []
    for index, values in array.elements():
        cells = tuple([values[name] for name in used])
        if cells not in by_cells:
            with naming(f"element {index}"):
                trimmed = dict(zip(used, map(bytes.strip, cells), strict=True))
                check_variant(variant := to_variant(_filled(row_options, trimmed)))
            by_cells[cells] = variants.setdefault(variant, len(variants)).to_bytes(4)
            if len(variants) > limits.VARIANTS:
                raise RefusedError(
                    f"the rows ask for over {limits.VARIANTS:,} different sets of resources; "
                    "round their values"
                )
        numbers.append(by_cells[cells])
    return {
        "row_options": tuple(sorted((name, repr(value)) for name, value in row_options.items())),
        "variants": tuple(variants),
        "variant_numbers": b"".join(numbers),
    }


def _check_names(row_options: Options, array: Array) -> list[bytes]:
    """The names that the options use."""
    names, used = array.names, dict[bytes, None]()
    known = ", ".join(f"{{{os.fsdecode(each)}}}" for each in names)
    hint = f"the array has {known:.200}" if names else "only an array has any, so add --each-row"
    for option, value in row_options.items():
        for word in map(os.fsencode, texts(value)):
            for name in map(os.fsdecode, unknown_names(word, names)):
                label = option.replace("_", " ")
                raise RefusedError(f"{label}: {{{name:.60}}} is no placeholder; {hint}")
            used |= {field.name: None for field in fields(word, names)}
    if not used:
        raise RefusedError(
            f"{min(row_options).replace('_', ' ')}: close each brace, as in {{cores}}"
        )
    return list(used)


def _filled(value: Any, values: Values) -> Any:
    if isinstance(value, Mapping):
        return {key: _filled(each, values) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(each, values) for each in value]
    return os.fsdecode(fill(os.fsencode(value), values)) if isinstance(value, str) else value
