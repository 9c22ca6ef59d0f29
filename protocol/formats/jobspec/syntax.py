"""A jobspec's text, in YAML or JSON, as plain values of bounded size."""

import json
from typing import Any

import yaml

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.parsing import TOO_LONG

_YAML_VALUES = 100_000
_NUMBER_CHARACTERS = 1000


def parse(text: str) -> object:
    try:
        if text.lstrip().removeprefix("{").lstrip().startswith('"') and text.rstrip().endswith("}"):
            return json.loads(text)  # PyYAML would refuse its tabs, and misread 1e3
        _check_yaml(yaml.compose(text, _CountingLoader))
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RefusedError(f"line {line} is not valid YAML: {error.problem}") from None
    # PyYAML lets the errors of its conversions through, as for `!!bool maybe`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise RefusedError(f"is not valid YAML or JSON: {' '.join(str(error).split())}") from None


class _CountingLoader(yaml.SafeLoader):
    """Gives up at the limit, as PyYAML would take minutes over the largest file."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += 1
        if self.values > _YAML_VALUES:
            raise RefusedError(f"has more than {_YAML_VALUES:,} values; shorten it, or use JSON")
        return super().compose_node(parent, index)


def _check_yaml(root: yaml.Node | None) -> None:
    """Refuses repeated keys, and aliases that would make the document huge or endless."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
            if len(set(keys)) < len(keys):
                line = node.start_mark.line + 1
                raise RefusedError(f"the table in line {line} repeats a key; keep one")
            nodes += [part for pair in node.value for part in pair]
        elif node and node.tag.endswith(":int") and len(node.value) > _NUMBER_CHARACTERS:
            raise RefusedError(TOO_LONG)  # before PyYAML multiplies out one in base 60
        if len(nodes) > _YAML_VALUES:
            raise RefusedError(f"has more than {_YAML_VALUES:,} values; use fewer aliases")
