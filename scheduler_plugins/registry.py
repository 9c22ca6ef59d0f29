"""Finds a plugin from its spec: `NAME[:key=value,…]` or `file.py:Class[:key=value,…]`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.scheduler_plugins.interface import Placement, Predictor, Scheduler

BASES: dict[str, type] = {"scheduler": Scheduler, "placement": Placement, "predictor": Predictor}
DEFAULTS = {"scheduler": "easy", "placement": "pack", "predictor": "limit"}
BUILT_IN = {
    "scheduler": {
        "easy": "schedulers.easy:Easy",
        "fcfs": "schedulers.ordered:Fcfs",
        "sjf": "schedulers.ordered:Sjf",
        "edf": "schedulers.ordered:Edf",
        "fpfs": "schedulers.jumping:Fpfs",
        "greedy": "schedulers.jumping:Greedy",
        "conservative": "schedulers.conservative:Conservative",
        "fattened": "schedulers.easy:Fattened",
        "deviation": "schedulers.easy:Deviation",
        "bbsched": "schedulers.bbsched:BBSched",
        "adaptive": "schedulers.adaptive:Adaptive",
    },
    "placement": {
        "pack": "placements.pack:Pack",
        "spread": "placements.spread:Spread",
        "topology": "placements.topology:Topology",
        "balanced": "placements.balanced:Balanced",
        "reliable": "placements.reliable:Reliable",
    },
    "predictor": {
        "limit": "predictors:Limit",
        "recent": "predictors:Recent",
        "knn": "predictors:Knn",
    },
}


def load(kind: str, spec: str) -> Any:
    """A new plugin of this kind."""
    path, is_file, rest = spec.partition(".py:")
    name, _, options = (rest if is_file else spec).partition(":")
    if not is_file and name.endswith(".py"):
        raise RefusedError(f"name the class of the {kind} too, as in {name}:Class")
    try:
        plugin = _from_file(Path(f"{path}.py"), name) if is_file else _by_name(kind, name)
        if not (isinstance(plugin, type) and issubclass(plugin, BASES[kind])):
            base = f"nestor.scheduler_plugins.{BASES[kind].__name__}"
            raise RefusedError(f"{name} is not a {kind}; derive it from {base}")
        return plugin(**_parse_options(plugin, name, options))
    except RefusedError:
        raise
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{spec}: {describe_error(error)}".split())
        raise RefusedError(f"cannot load the {kind} {cause}") from error


def available() -> dict[str, dict[str, str]]:
    """The description of every plugin that has a name, by kind."""
    return {
        kind: {name: _describe(kind, name) for name in [*names, *_installed(kind)]}
        for kind, names in BUILT_IN.items()
    }


def absolute_spec(spec: str, directory: Path) -> str:
    """The same spec, made to mean the same in another working directory."""
    path, is_file, rest = spec.partition(".py:")
    return f"{directory / Path(path).expanduser()}.py:{rest}" if is_file else spec


def describe_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _describe(kind: str, name: str) -> str:
    try:
        return (_by_name(kind, name).__doc__ or "").strip().partition("\n")[0]
    except Exception as error:
        return f"cannot be loaded: {describe_error(error)}"


def _installed(kind: str) -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, and rarely needed

    return {entry.name: entry for entry in entry_points(group=f"nestor.{kind}s")}


def _by_name(kind: str, name: str) -> Any:
    if name in BUILT_IN[kind]:
        module, _, attribute = BUILT_IN[kind][name].partition(":")
        return getattr(importlib.import_module(f"nestor.scheduler_plugins.{module}"), attribute)
    installed = _installed(kind)
    if name not in installed:
        choices = ", ".join([*BUILT_IN[kind], *installed])
        raise RefusedError(f"there is no {kind} {name!r}; choose from {choices}, or file.py:Class")
    return installed[name].load()


def _from_file(path: Path, name: str) -> Any:
    if not path.is_file():
        raise RefusedError(f"there is no plugin file {path}; check the path")
    module = type(sys)(f"nestor_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    # Not through the import system, whose cache can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, name):
        raise RefusedError(f"{path} defines no class {name!r}; check the name")
    return getattr(module, name)


def _parse_options(plugin: type, name: str, text: str) -> dict[str, Any]:
    if not text:
        return {}
    import inspect

    parameters = inspect.signature(plugin).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    options = {}
    for item in text.split(","):
        key, has_value, value = (part.strip() for part in item.partition("="))
        if not has_value:
            raise RefusedError(f"cannot read the option {item!r} of {name}; write key=value")
        if key not in parameters and not takes_any:
            known = ", ".join(parameters) or "none"
            raise RefusedError(f"{name} has no option {key!r}; its options: {known}")
        default = parameters[key].default if key in parameters else None
        try:
            options[key] = _convert(value, default)
        except (KeyError, ValueError):
            example = f"{key}={default}"
            raise RefusedError(f"{name} cannot take {item!r}; write it as in {example}") from None
    return options


def _convert(text: str, default: object) -> object:
    """A value of the default's type; with no such guide, a number if it looks like one."""
    if isinstance(default, bool):
        return {"true": True, "yes": True, "false": False, "no": False}[text.lower()]
    if isinstance(default, int | float | str):
        return type(default)(text)
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return text
