"""When and where a job may start: its dependencies (RFC 26) and constraints (RFC 31)."""

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec.schema import Dependency

_DEPENDENCY_SCHEMES = {
    "after": "afterstart",
    **{scheme: scheme for scheme in ("afterstart", "afterok", "afternotok", "afterany")},
}


def read_dependencies(dependencies: list[Dependency]) -> dict[str, object]:
    jobs, begins = [], []
    for dependency in dependencies:
        scheme, value = dependency.scheme, dependency.value
        if scheme in _DEPENDENCY_SCHEMES:
            jobs.append(f"{_DEPENDENCY_SCHEMES[scheme]}:{value}")
        elif scheme != "begin-time":
            raise RefusedError(
                f"the dependency scheme {scheme!r:.60} is not supported; "
                f"use {', '.join(_DEPENDENCY_SCHEMES)} or begin-time"
            )
        elif value.replace(".", "", 1).isdecimal():
            begins.append(float(value))
        else:
            raise RefusedError(f"begin-time {value!r:.60} is not a time; give Unix seconds")
    return {"dependency": jobs or None, "begin": max(begins, default=None)}


def required_properties(constraint: object) -> list[str]:
    """Flattens a constraint, as far as it says that properties are present or absent."""
    if not isinstance(constraint, dict):
        raise RefusedError(f"the constraint {constraint!r:.60} should be a table of operators")
    required: list[str] = []
    for operator, operands in constraint.items():
        if not isinstance(operands, list):
            raise RefusedError(f"the constraint {operator!r:.60} should hold a list")
        if operator == "properties" and all(isinstance(name, str) for name in operands):
            required += operands
        elif operator == "and" or (operator == "or" and len(operands) == 1):
            required += [name for operand in operands for name in required_properties(operand)]
        elif operator == "not" and len(names := required_properties({"and": operands})) == 1:
            required.append(names[0][1:] if names[0].startswith("^") else f"^{names[0]}")
        elif operator in ("hostlist", "ranks"):
            raise RefusedError(
                f"the constraint {operator!r} is not supported; "
                "give those nodes a property in a machine file, and require that"
            )
        else:
            raise RefusedError(
                f"the constraint {operator!r:.60} is not supported here; "
                "use a list of properties, `and`, or `not` of one property"
            )
    return required
