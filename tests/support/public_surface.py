"""Everything that users' programs may rely on, as lines of text.

`PYTHONPATH=tests python -m support.public_surface` appends what is new to the pinned list. Nothing
takes a line out of it. Whatever may grow without harm, such as an optional argument, has a line of
its own; whatever may not, such as the required arguments, shares one.
"""

import ast
import contextlib
import dataclasses
import importlib
import inspect
import json
import os
import re
import sys
import tempfile
import textwrap
import typing
from pathlib import Path

import click
from click.testing import CliRunner

from nestor.cli.group import nestor as root_command
from support.command import Nestor

PINNED = Path(__file__).parents[1] / "compatibility" / "public.txt"

MODULES = ["nestor.api", "nestor.simulator", "nestor.scheduler_plugins"]
# Users get these from an attribute or a call, and never name them.
UNNAMED_CLASSES = [
    "nestor.api._requests.glance.Glance",
    "nestor.api._requests.glance.JobGlance",
    "nestor.api.kvs.AsyncKvs",
    "nestor.api.kvs.Kvs",
    "nestor.api.kvs_values.Committed",
    "nestor.api.elastic.NodeShare",
    "nestor.protocol.shape.Shape",
    "nestor.resources.allocation.Allocation",
    "nestor.resources.index.GraphIndex",
]
MADE_BY_NESTOR = {
    *("Client", "AsyncClient", "Job", "AsyncJob", "Kvs", "AsyncKvs", "Tenancy", "AsyncTenancy"),
    *("View", "Draft", "Waiting", "Running", "Allocation", "GraphIndex"),
    *("Glance", "JobGlance", "Report"),
}
# Of these classes, plugins may use only what docs/plugins.md names. The rest is the dispatcher's.
PARTLY_PUBLIC = {
    "View": "queue candidates first fits try_start start start_in_order reserve estimate size asks "
    "now running free_cores free totals graph failures wake_at",
    "Draft": "candidates room take fill remaining capacity would_fit index",
    "Waiting": "id submitted_at count demand",
    "Running": "job allocation started_at ends_at",
    "Allocation": "totals",
    "GraphIndex": "names groups leaves",
    # All but its timeline, which only the page reads.
    "Report": "name state nodes total scheduler started_at makespan elements purged reruns wait "
    "utilization failures requests children child_count to_json",
}
PROTOCOL_METHODS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__getitem__"}

# One run of each verb that reports, in order, on the instance that `_json_keys` prepares.
REPORTS = [
    "submit --json true",
    "submit --wait --json true",
    "submit --workflow flow.toml --json",
    "submit --dry-run --json --each-row rows.csv true {column}",
    "batch --json true",
    "batch --wait --json true",
    "status --all --json",
    "status --all --expand --json",
    "status --tree --json",
    "wait 1 --json",
    "logs 1 --json",
    "events --json",
    "info --json",
    "top --json",
    "report --json",
    "resources --json",
    "scheduler list --json",
    "scheduler get --json",
    "scheduler set easy --json",
    "kvs get answer --json",
    "kvs wait answer --json",
    "kvs ls --json",
    "kvs watch answer --count 1 --json",
    "release 3 --json",
    "hold 3 --json",
    "update 3 --priority 1 --json",
    "signal CONT 2 --json",
    "cancel 3 --json",
    "retry --all --json",
    "purge 1 --json",
    "simulate trace.json --json",
]
# The keys of these objects are data.
MAPPINGS = {
    "total",
    "free",
    "reasons",
    "row",
    "drained",
    "resources",
    "utilization",
    "child",
    "env",
}


def current():
    with tempfile.TemporaryDirectory() as directory:
        nestor = Nestor(Path(directory))
        try:
            nestor.start("--cores", 4, "--io", "1GB/s")
            seen = [*_variables(nestor), *_json_keys(nestor)]
        finally:
            nestor.close()
    return list(dict.fromkeys([*_python(), *_command_line(), *seen]))


def pinned():
    return PINNED.read_text().splitlines()


def verbs(command=root_command, words="nestor"):
    """Every command by the words that call it."""
    yield words, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from verbs(command.get_command(context, name), f"{words} {name}")


def ask(directory, *words):
    """The JSON that a verb prints. It runs in this process, which saves the start-up."""
    with contextlib.chdir(directory):
        result = CliRunner().invoke(root_command, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def _python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    for path in UNNAMED_CLASSES:
        module, _, name = path.rpartition(".")
        yield from _describe(name, getattr(importlib.import_module(module), name))


def _describe(name, value):
    if inspect.isclass(value):
        yield from _class(name, value)
    elif inspect.isroutine(value):
        yield from _function(name, value)
    else:
        yield f"attribute {name}"


def _class(name, cls):
    yield f"class {name}"
    ours = [base for base in cls.__mro__ if base.__module__.startswith("nestor.")]
    for base in cls.__mro__[1:]:
        if base is tuple or issubclass(base, BaseException):
            yield f"class {name} is a {base.__name__}"
    if issubclass(cls, tuple) and cls.__name__ not in PARTLY_PUBLIC:
        yield f"class {name} unpacks as {', '.join(cls._fields)}"
    if inspect.isabstract(cls):
        yield f"class {name} must define {', '.join(sorted(cls.__abstractmethods__))}"
    has_constructor = any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    if has_constructor and cls.__name__ not in MADE_BY_NESTOR:
        yield from _function(name, cls)
    members = {member for base in ours for member in (*vars(base), *_assigned(base))}
    if cls.__name__ in PARTLY_PUBLIC:
        members &= set(PARTLY_PUBLIC[cls.__name__].split())
    for member in sorted(members - {"from_record"}):
        if not member.startswith("_") or member in PROTOCOL_METHODS:
            value = inspect.getattr_static(cls, member, None)
            is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
            yield from _describe(f"{name}.{member}", getattr(cls, member) if is_method else None)


def _assigned(cls):
    """The attributes that instances get and the class lacks."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if "__init__" not in vars(cls):
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__))))
    stores = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return [node.attr for node in stores if ast.unparse(node.value) == "self"]


def _function(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required, optional = [], []
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            optional += [f"{key}=" for key in _keywords(function, parameter)]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            optional.append(f"any number of arguments from place {place}")
        elif parameter.default is parameter.empty:
            is_named = parameter.kind is parameter.KEYWORD_ONLY
            required.append(parameter.name + "=" * is_named)
        else:
            default = re.sub(r"<.*>", "...", repr(parameter.default))
            optional.append(f"{parameter.name}={default}")
            if parameter.kind is not parameter.KEYWORD_ONLY:
                optional.append(f"{parameter.name} in place {place}")
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    yield f"{'async ' * is_async}call {name}({', '.join(required)})"
    yield from (f"call {name} takes {each}" for each in optional)


def _keywords(function, parameter):
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    unpacked = typing.get_origin(annotation) is typing.Unpack
    return typing.get_args(annotation)[0].__annotations__ if unpacked else ["**"]


def _command_line():
    for words, command in verbs():
        options = [p for p in command.params if isinstance(p, click.Option)]
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        required = [option.opts[-1] for option in options if option.required]
        required += ["WORD" for argument in arguments if argument.required]
        yield " ".join(["verb", words, *required])
        for place, argument in enumerate(arguments, 1):
            yield f"word {words}: {place}{' and on' * (argument.nargs < 0)}"
        for option in options:
            values = "" if option.is_flag else " VALUE" * option.nargs
            for flag in (*option.opts, *option.secondary_opts):
                meaning = f" is {long}" if flag != (long := max(option.opts, key=len)) else values
                yield f"flag {words} {flag}{meaning}{', repeatable' * option.multiple}"
            for choice in getattr(option.type, "choices", ()):
                yield f"flag {words} {max(option.opts, key=len)} {choice}"


def _variables(nestor):
    """Runs job 1, an array with a row."""
    (nestor.cwd / "rows.csv").write_text("column\nvalue\n")
    nestor("submit", "--wait", "--each-row", "rows.csv", "--tasks", 2, "--once", "env")
    names = set(re.findall(r"^NESTOR_\w+(?==)", nestor("logs", 1).stdout, re.MULTILINE))
    internal = {"NESTOR_LINEAGE", "NESTOR_RSH_TARGET", "NESTOR_CHOSEN_THREADS"}
    return [f"variable {n}" for n in sorted(names - internal) if not n.startswith("NESTOR_TEST_")]


def _json_keys(nestor):
    nestor("submit", "sleep", "1000")  # job 2
    nestor("submit", "--hold", "--array", "1-2", "--dependency", "afterok:2", "true")  # job 3
    nestor("kvs", "put", "answer", "text")
    nestor.await_state(2, "running")
    trace = {
        "nb_res": 1,
        "jobs": [{"id": "a", "subtime": 0, "res": 1, "walltime": 9, "profile": "p"}],
        "profiles": {"p": {"type": "delay", "delay": 1}},
    }
    (nestor.cwd / "trace.json").write_text(json.dumps(trace))
    (nestor.cwd / "flow.toml").write_text('[jobs.one]\ncommand = ["true"]\n')
    for words in REPORTS:
        answer = ask(nestor.cwd, *words.split())
        yield f"json {words}: {type(answer).__name__}"
        yield from (f"json {words}: {path}" for path in sorted(set(_paths(answer))))


def _paths(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if key not in MAPPINGS:
                yield from _paths(each, f"{path}.{key}")


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    known = set(pinned())
    additions = [f"{line}\n" for line in current() if line not in known]
    with PINNED.open("a") as file:
        file.writelines(additions)
    print(*additions, f"{len(additions)} added to {PINNED.name}", sep="")
