"""The checker passes sound evidence, and fails it once it is doctored in any one way."""

import ast
from pathlib import Path

import pytest

from chaos import checker, faults


def task(kind, job, pid, core=0, node="node1", index=0, rank=0):
    where = {"node": node, "cores": [core]}
    return {"kind": kind, "job": job, "index": index, "rank": rank, "pid": pid, **where}


def acknowledged(job, indexes=(0,), ranks=1, status=0, after=None):
    expected = {"indexes": indexes, "ranks": ranks, "status": status, "after": after}
    return {"kind": "acknowledged", "job": job, **expected}


def result(kind, job, state="completed", index=0, reason=None):
    return {"kind": kind, "job": job, "index": index, "state": state, "reason": reason}


SOUND = {
    "a submitted": acknowledged("a"),
    "b submitted": acknowledged("b", ranks=2, after="a"),
    "c submitted": acknowledged("c", indexes=(1, 2)),
    "d submitted": acknowledged("d", status=3),
    "a starts": task("start", "a", 10),
    "c starts": task("start", "c", 11, core=1, index=1),
    "a is cut off": task("beat", "a", 10),
    "a starts again": task("start", "a", 12, node="node2"),
    "c cancelled": {"kind": "may-cancel", "job": "c"},
    "c reported": result("reported", "c", "cancelled", index=2),
    "c crosses": task("start", "c", 13, core=2, index=2),
    "a ends": task("end", "a", 12, node="node2"),
    "a reported": result("reported", "a"),
    "b0 starts": task("start", "b", 14),
    "b1 starts": task("start", "b", 15, node="node2", rank=1),
    "b0 ends": task("end", "b", 14),
    "b1 ends": task("end", "b", 15, node="node2", rank=1),
    "d starts": task("start", "d", 16),
    "d ends": task("end", "d", 16),
    "a stored": result("stored", "a"),
    "b stored": result("stored", "b"),
    "c1 stored": result("stored", "c", "cancelled", index=1),
    "c2 stored": result("stored", "c", "cancelled", index=2),
    "d stored": result("stored", "d", "failed"),
}


def replacing(name, *records):
    return [new for key, old in SOUND.items() for new in (records if key == name else [old])]


def after(name, *records):
    return replacing(name, SOUND[name], *records)


DOCTORED = {
    "a job is missing": ("lost", replacing("b stored")),
    "an element is missing": ("lost", replacing("c1 stored")),
    "a job never ended": ("lost", replacing("b stored", result("stored", "b", "pending"))),
    "a rank never ended": ("lost", replacing("b1 ends")),
    "nobody cancelled it": ("lost", replacing("c cancelled")),
    "a sound job failed": ("lost", replacing("b stored", result("stored", "b", "failed"))),
    "a failure was hidden": ("lost", replacing("d stored", result("stored", "d"))),
    "it failed unrun": ("lost", replacing("d ends")),
    "it ran after its report": ("rerun", after("d ends", task("start", "a", 20))),
    "it ran on after a cancel": ("rerun", after("d ends", task("start", "c", 20, index=2))),
    "it had another result": ("result-changed", after("d ends", result("reported", "b", "failed"))),
    "a core had two tasks": ("core-shared", after("b0 starts", task("start", "e", 20))),
    "a descendant lived on": ("core-shared", after("d starts", task("beat", "b", 14))),
    "an attempt lived on": ("twice-at-once", after("a starts again", task("beat", "a", 10))),
    "it did not wait": ("too-early", after("a is cut off", task("start", "b", 20, core=3))),
    "a process lived on": ("process-left", after("d ends", {"kind": "left", "command": "task"})),
    "a broker crashed": ("trouble", after("d ends", {"kind": "trouble", "what": "Traceback"})),
}


def test_sound_evidence_passes():
    assert checker.check(list(SOUND.values())) == []


@pytest.mark.parametrize("case", DOCTORED)
def test_doctored_evidence_breaks_just_its_rule(case):
    rule, records = DOCTORED[case]
    assert {violation.rule for violation in checker.check(records)} == {rule}


def test_the_checker_imports_only_the_standard_library():
    tree = ast.parse(Path(checker.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", None) for node in imports} == {"collections", "typing"}


def test_a_seed_fixes_the_schedule():
    assert faults.schedule(1, 2) == faults.schedule(1, 2) != faults.schedule(2, 2)
