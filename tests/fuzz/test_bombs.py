"""Small inputs that ask for huge amounts of memory or time are refused before they get them."""

import gzip
import json
import multiprocessing
import resource

import psutil
import pytest

from nestor.api._submit.workflow_file import read_tables
from nestor.api._values import values
from nestor.broker.node.mpi.pmi import Abort, PmiServer
from nestor.broker.overlay.packets import unpack_packets
from nestor.protocol.arrays import Indexes, parse_indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.formats.jobspec import read_jobspec
from nestor.protocol.formats.quantities import parse_amount, parse_duration, parse_rate, parse_size
from nestor.protocol.formats.tables import read_lines, read_rows
from nestor.protocol.wire import FrameReader, unpack
from nestor.resources.machine import read_machine
from nestor.simulator import read_trace

SPARE_BYTES = 400 * 2**20  # the largest file that is read whole has 256 MiB
CPU_SECONDS = 10  # it tells linear from quadratic, and measures nothing finer
MANY = 200_000
HUGE = "999999999999"


def outcome_under_caps(action, spare_bytes=SPARE_BYTES):
    """The exception or value that `action` ends with, in a process with little memory and time."""

    def capped():
        most_bytes = psutil.Process().memory_info().vms + spare_bytes
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        try:
            sender.send(action())
        except Exception as error:
            sender.send(type(error)(str(error)))  # without a traceback that may be as deep

    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    (process := forking.Process(target=capped)).start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        pytest.fail("it crashed, or ran out of CPU time")
    finally:
        process.join()


def assert_refused(action):
    error = outcome_under_caps(lambda: type(action()))
    assert isinstance(error, RefusedError), repr(error)[:200]
    assert "\n" not in str(error) and len(str(error)) < 500, str(error)[:600]


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


def test_the_caps_stop_what_they_should():
    assert isinstance(outcome_under_caps(lambda: len(bytearray(2 * SPARE_BYTES))), MemoryError)


@cases(
    {
        "hostlist": lambda: expand(f"n[1-{HUGE}]"),
        "hostlist product": lambda: expand("n" + "[1-999]" * 20),
        "hostlist sum": lambda: expand("n[1-999999]," * 10_000),
        "hostlist of brackets": lambda: expand("[" * MANY),
        "hostlist of one name": lambda: expand("n" + "[1]" * 10_000),
        "hostlist with a long number": lambda: expand(f"n[{'9' * MANY}]"),
        "hostlist of long names": lambda: expand("n" * 100 + "[1-999999]" + f"[{'9' * 18}]" * 30),
        "array": lambda: Indexes(parse_indexes(f"1-{HUGE}")),
        "array with a long number": lambda: parse_indexes("9" * MANY),
        "dependency on many elements": lambda: values.to_dependencies(f"afterok:1_[1-{HUGE}]"),
        "dependency on many ranges": lambda: values.to_dependencies("1_[1-99999]," * 9999 + "1"),
        "dependency of commas": lambda: values.to_dependencies("," * MANY),
        "dependency of colons": lambda: values.to_dependencies("afterok" + ":" * MANY),
        "dependency with a long id": lambda: values.to_dependencies("9" * MANY),
        "size": lambda: parse_size(f"1e{HUGE}"),
        "size of digits": lambda: parse_size("9" * MANY),
        "rate": lambda: parse_rate("1" + "bit" * MANY),
        "amount": lambda: parse_amount(f"1e-{HUGE}"),
        "duration": lambda: parse_duration("1s" * MANY),
        "duration of digits": lambda: parse_duration(("1" * 29 + "e1") * 6 + "!"),
        "time": lambda: values.to_moment("9999-" + "9" * MANY),
        "frame": lambda: FrameReader().feed(b"\xff\xff\xff\xff"),
    }
)
def test_text(case):
    assert_refused(case)


def nested_counts(count):
    """Arrays within arrays, each of which claims as many entries as the message has bytes."""
    return (b"\xdd" + count.to_bytes(4)) * 1000 + bytes(count)


@cases(
    {
        "deep arrays": b"\x91" * MANY + b"\0",
        "deep maps": b"\x81\0" * MANY + b"\0",
        "huge array": b"\xdd\xff\xff\xff\xff",
        "huge map": b"\xdf\xff\xff\xff\xff",
        "huge bytes": b"\xc6\xff\xff\xff\xff",
        "many large arrays": nested_counts(2**20),
    }
)
def test_messages(case):
    assert isinstance(outcome_under_caps(lambda: unpack(case)), ValueError)
    assert outcome_under_caps(lambda: unpack_packets(case)) == []


def test_an_endless_pmi_line():
    def flood():
        server = PmiServer("job", [1], 0)
        return [effect for _ in range(10_000) for effect in server.receive(0, bytes(2**16))]

    assert list(map(type, outcome_under_caps(flood))) == [Abort]


def node(names, more=""):
    return f'[[vertex]]\nnames = "{names}"\ntype = "node"\n{more}\n'


def laughs(first):
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return f"a0: &a0 {first}\n" + "".join(levels)


def batsim(profiles, **more):
    job = {"id": 1, "subtime": 0, "res": 1, "profile": "0"}
    return json.dumps({"nb_res": 1, "jobs": [job], "profiles": profiles, **more})


def endless_gzip(start, filler):
    """Two gibibytes in two mebibytes."""
    return gzip.compress(start) + gzip.compress(filler * (2**24 // len(filler))) * 128


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 9}">' for n in range(1, 12))
FILES = {
    "nodes.toml": lambda: node(f"n[1-{HUGE}]"),
    "cores.toml": lambda: node("n", f"has = {{ core = {HUGE} }}"),
    "gpus.toml": lambda: node("n", f"has = {{ gpu = {HUGE} }}"),
    "number.toml": lambda: node("n", f"has = {{ memory = 0x{'f' * MANY} }}"),
    "entries.toml": lambda: "".join(node(f"r{rack}n[1-999999]") for rack in range(99)),
    "deep-arrays.toml": lambda: "a = " + "[" * MANY,
    "deep-tables.toml": lambda: "a = " + "{a = " * MANY,
    "deep-keys.toml": lambda: "a" + ".a" * MANY + " = 1",
    "deep-headers.toml": lambda: "[a" + ".a" * MANY + "]",
    "deep-amount.toml": lambda: node("n", "has.x" + ".a" * 2000 + " = 1"),
    "deep-keys.flow": lambda: "jobs" + ".a" * MANY + " = 1",
    "number.flow": lambda: f"[jobs.a]\nmem = 0x{'f' * MANY}",
    "nodes.conf": lambda: f"SwitchName=s Nodes=n[1-{HUGE}]",
    "repeats.conf": lambda: "".join(f"SwitchName=s{n} Nodes=n[1-500000]\n" for n in range(999)),
    "laughs.xml": lambda: f'<!DOCTYPE t [<!ENTITY e0 "ha">{ENTITIES}]><t>&e11;</t>',
    "deep.xml": lambda: "<t>" + '<object type="Core">' * 50_000 + "</object>" * 50_000 + "</t>",
    "laughs.yaml": lambda: laughs("[ha]"),
    "merges.yaml": lambda: laughs("{a: 1}").replace("[", "{<<: [").replace("]", "]}"),
    "cycle.yaml": lambda: "&a [*a]",
    "deep-blocks.yaml": lambda: "- " * MANY,
    "deep-json.yaml": lambda: '{"a":' * MANY + "}",
    "number.yaml": lambda: f"version: 0x{'f' * MANY}\nresources: 1\ntasks: 1\nattributes: 1",
    "base-60.yaml": lambda: "version: 1" + ":59" * MANY,
    "deep.json": lambda: "[" * MANY,
    "number.json": lambda: '{"nb_res": ' + "9" * MANY + "}",
    "size.json": lambda: batsim({}, nb_res=int(HUGE)),
    "cycle.json": lambda: batsim({"0": {"type": "composed", "seq": ["0"] * 99}}),
    "size.swf": lambda: "; MaxProcs: 999999999\n" + "1 " * 18,
    "one-line.swf": lambda: endless_gzip(b"", b"1"),
    "one-later-line.swf": lambda: endless_gzip(b"; MaxProcs: 1\n" + b"1 " * 18 + b"\n", b"1"),
    "endless.json": lambda: endless_gzip(b"{\n", b" "),
    "quotes.csv": lambda: '"' * (2 * MANY + 1),
    "columns.csv": lambda: "a" + "," * MANY + "\n" + "1\n" * 20_000 + "1,2\n",
}
READERS = {
    **dict.fromkeys([".toml", ".conf", ".xml"], read_machine),
    **dict.fromkeys([".json", ".swf"], read_trace),
    ".yaml": read_jobspec,
    ".csv": read_rows,
    ".flow": read_tables,
}


@pytest.mark.parametrize("name", FILES)
def test_files(tmp_path, name):
    path, content = tmp_path / name, FILES[name]()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert_refused(lambda: READERS[path.suffix](path))


def test_yaml_is_not_parsed_beyond_its_limit_of_values(tmp_path, monkeypatch):
    monkeypatch.setattr("nestor.protocol.formats.jobspec.syntax._YAML_VALUES", 1000)
    (path := tmp_path / "wide.yaml").write_text("[" + "a," * 2_000_000 + "]")
    assert_refused(lambda: read_jobspec(path))


@pytest.mark.parametrize("suffix", READERS)
def test_a_file_without_an_end(tmp_path, suffix):
    (path := tmp_path / f"zero{suffix}").symlink_to("/dev/zero")
    assert_refused(lambda: READERS[suffix](path))


@pytest.mark.parametrize("read", [read_lines, read_rows])
def test_a_small_file_takes_little_memory(tmp_path, read):
    (path := tmp_path / "items").write_text("name\nvalue\n")
    assert outcome_under_caps(lambda: len(read(path)), spare_bytes=2**24) == 2
