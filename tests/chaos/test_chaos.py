"""The chaos run. NESTOR_CHAOS_SEEDS=FIRST-LAST and NESTOR_CHAOS_ROUNDS=N make it long."""

import os
import shlex
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest

from chaos import checker, evidence, faults
from chaos.cluster import HOSTS
from support.cluster import run_on_cluster

_FIRST, _, _LAST = os.environ.get("NESTOR_CHAOS_SEEDS", "21").partition("-")
SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1)
ROUNDS = int(os.environ.get("NESTOR_CHAOS_ROUNDS", "1"))
TIMEOUT_SECONDS = 300 + 100 * ROUNDS


def account(seed, records, violations, folder):
    struck = [record for record in records if record["kind"] == "fault"]
    lines = [f"NESTOR_CHAOS_SEEDS={seed} NESTOR_CHAOS_ROUNDS={ROUNDS}; the evidence is in {folder}"]
    for number, fault in enumerate(faults.schedule(seed, ROUNDS)):
        victim = struck[number]["victim"] if number < len(struck) else "(did not strike)"
        lines.append(f"  +{fault.after_seconds:.2f} s: {fault.kind} {victim}, {fault.seconds} s")
    lines.append(str(Counter(violation.rule for violation in violations)))
    for rule, group in groupby(violations, lambda violation: violation.rule):
        lines += [f"{rule}: {violation.detail}" for violation in list(group)[:5]]
    return "\n".join(lines)


@pytest.mark.timeout(TIMEOUT_SECONDS + 60)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_guarantees_hold_under_faults(seed, tmp_path):
    tests = shlex.quote(str(Path(__file__).parents[1]))
    script = f"PYTHONPATH={tests} python -m chaos.run {seed} {ROUNDS}"
    result = run_on_cluster(
        script, tmp_path, nodes=len(HOSTS), slurm=False, timeout=TIMEOUT_SECONDS, check=False
    )
    records = evidence.read(tmp_path)
    violations = checker.check(records)
    if violations or result.returncode:
        pytest.fail(f"{account(seed, records, violations, tmp_path)}\n{result.stderr}", False)

    struck = Counter(record["fault"] for record in records if record["kind"] == "fault")
    assert struck == dict.fromkeys(faults.KINDS, ROUNDS)
    lives = checker.lives_of(records)
    cut_short = {life.element for life in lives if not life.ended}
    assert cut_short & {life.element for life in lives if life.ended}, "no work was ever redone"
    assert {node for life in lives for node, _ in life.cores} == set(HOSTS)
