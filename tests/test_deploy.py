"""The batch scripts, with stand-ins that record how they are called."""

import os
import subprocess

import pytest

from support.data import REPOSITORY


def run_script(name, folder, nestor, **variables):
    for program, body in {"nestor": nestor, "scontrol": ""}.items():
        (folder / program).write_text(f'#!/bin/sh\necho {program} "$@"\n{body}\n')
        (folder / program).chmod(0o755)
    environ = {"PATH": f"{folder}:{os.defpath}", "SLURM_JOB_ID": "7", "PBS_O_WORKDIR": str(folder)}
    command = ["bash", REPOSITORY / "deploy" / name]
    return subprocess.run(command, env=environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["slurm.sbatch", "slurm-requeue.sbatch", "pbs.sh", "lsf.sh"])
def test_a_script_ends_as_its_instance_does(tmp_path, name):
    result = run_script(name, tmp_path, "exit 3")
    assert result.returncode == 3
    assert result.stdout.startswith("nestor start --state-dir ensemble-")
    assert result.stdout.endswith("-- ./ensemble.sh\n")


@pytest.mark.parametrize(
    ("nestor", "restarts", "is_requeued"),
    [
        ("exit 75", "0", True),
        ("exit 0", "0", False),
        ("exit 75", "20", False),
        ("kill $PPID; exit 75", "0", False),
    ],
    ids=["work left", "done", "too often", "cancelled"],
)
def test_requeueing(tmp_path, nestor, restarts, is_requeued):
    result = run_script("slurm-requeue.sbatch", tmp_path, nestor, SLURM_RESTART_COUNT=restarts)
    assert ("scontrol requeue 7" in result.stdout) == is_requeued
