"""Real MPICH and Open MPI programs on three hosts, in jobs and in children."""

import os

import pytest

from support.cluster import build_allreduce, require, run_on_cluster


@pytest.fixture(autouse=True)
def open_mpi_may_run_as_root(monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")


def in_allocation(script, folder):
    (folder / "script.sh").write_text(script)
    batch = """
    mkfifo status  # `sbatch --wait` would poll at ever longer intervals
    sbatch -Q -N3 -n6 -o out -e err --wrap 'nestor start -- bash -e script.sh; echo $? >status'
    read code <status; cat out; cat err >&2; exit $code
    """
    return run_on_cluster(batch, folder).stdout.splitlines()


def test_mpich_starts_directly(tmp_path):
    build_allreduce(tmp_path)
    script = """
    nestor run -N2 -n3 ./allreduce
    nestor alloc -N3 -n6 -- nestor run -N3 -n5 ./allreduce
    job=$(nestor batch -N2 -n4 -- nestor run -n4 ./allreduce); nestor wait $job; nestor logs $job
    """
    assert in_allocation(script, tmp_path) == ["size=3 sum=3", "size=5 sum=10", "size=4 sum=6"]


def test_open_mpi_runs_under_its_own_mpirun_on_the_nodes_of_the_job(tmp_path):
    require("mpirun.openmpi")
    build_allreduce(tmp_path, "mpicc.openmpi")
    script = """
    nestor run -N3 -n6 --once mpirun.openmpi ./allreduce
    job=$(nestor batch -N2 -n4 -- mpirun.openmpi ./allreduce); nestor wait $job; nestor logs $job
    nestor drain node1
    nestor run -N2 -n2 --once mpirun.openmpi hostname | sort
    """
    assert in_allocation(script, tmp_path) == ["size=6 sum=15", "size=4 sum=6", "node2", "node3"]


def test_open_mpi_on_emulated_nodes(tmp_path):
    require("mpirun.openmpi")
    build_allreduce(tmp_path, "mpicc.openmpi")
    script = """
    nestor start --emulate --nodes 2 --cores 2 -- \
      nestor run -N2 -n4 --once mpirun.openmpi ./allreduce
    """
    # On the cluster, because Open MPI looks up the names of the nodes.
    assert run_on_cluster(script, tmp_path, nodes=1, slurm=False).stdout == "size=4 sum=6\n"


def test_open_mpi_stays_on_the_cores_of_the_job(nestor, gate):
    require("mpirun.openmpi")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    nestor.start()
    show = ["grep", "Cpus_allowed_list", "/proc/self/status"]
    if nestor.json("resources")["total"]["core"] > 1:
        nestor.await_state(nestor.submit(*gate.command), "running")  # takes the first core
    assert nestor("run", "--once", "mpirun.openmpi", *show).stdout == nestor("run", *show).stdout


def test_a_rank_that_never_joins_ends_the_mpi_job(nestor):
    program = build_allreduce(nestor.cwd)
    nestor.start("--emulate", "--nodes", 2, "--cores", 1, "--grace", "1s")
    nestor("run", "-N2", "sh", "-c", f"[ $NESTOR_RANK = 0 ] && exec {program}; exit 7", status=7)


def test_remote_launches_use_up_no_descriptors_of_the_launcher(nestor):
    nestor.start("--emulate", "--nodes", 2, "--cores", 1)
    script = "for _ in 1 2 3; do python -m nestor.api.rsh node1 'ls /proc/$PPID/fd | wc -l'; done"
    counts = nestor("run", "-N2", "--once", "sh", "-c", script).stdout.split()
    _, second, third = counts  # the first output opens the segment
    assert second == third
