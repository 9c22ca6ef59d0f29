"""Runs scripts on a throwaway cluster with a real Slurm and sshd; `testbed` builds it."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nestor.protocol.environment import is_step_variable

TESTBED = Path(__file__).with_name("testbed")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin", "/sbin"])
SLURM = ("slurmctld", "slurmd", "sbatch", "munged")


def unavailable(reason):
    """Skips the test. With NESTOR_TEST_REQUIRE_ALL set, as CI should have it, fails it instead."""
    (pytest.fail if os.environ.get("NESTOR_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        unavailable(f"needs {', '.join(missing)}")


def run_on_cluster(
    script, cwd, *, nodes=3, cpus=2, gpus=0, slurm=True, ssh=False, timeout=120, check=True
):
    """Runs a bash script on the login host, with this Python and its `nestor` first on PATH.

    `cpus` is one count, or one for each node. Returns the completed process, with its output as
    text. The script stops at its first failure, and every process on the cluster ends with it.
    """
    require("unshare", "nsenter", "ip", *(SLURM if slurm else ()), *(["sshd"] if ssh else ()))
    if not _may_make_namespaces():
        unavailable("needs root, to make network, mount and PID namespaces")
    counts = ",".join(map(str, [cpus] if isinstance(cpus, int) else cpus))
    options = [f"-N{nodes}", f"-c{counts}", f"-g{gpus}", *["-s"] * ssh, *["-n"] * (not slurm)]
    environ = {
        name: value
        for name, value in os.environ.items()
        if not is_step_variable(os.fsencode(name)) and name != "NESTOR_URI"
    }
    result = subprocess.run(
        [TESTBED, *options, "--", "bash", "-euo", "pipefail", "-c", script],
        cwd=cwd,
        env=environ | {"PATH": PATH},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def build_allreduce(folder, compiler="mpicc.mpich"):
    """Compiles the example MPI program, whose rank 0 prints `size=<n> sum=<sum of ranks>`."""
    require(compiler)
    program = folder / "allreduce"
    subprocess.run([compiler, EXAMPLES / "mpi" / "allreduce.c", "-o", program], check=True)
    return program


@functools.cache
def _may_make_namespaces():
    probe = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "true"]
    return subprocess.run(probe, stderr=subprocess.DEVNULL).returncode == 0
