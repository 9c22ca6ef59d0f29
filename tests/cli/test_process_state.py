"""A task starts as its submitter's own child would, with variables that are true for it."""

import os
import shutil
import socket
import subprocess

import pytest


@pytest.fixture(autouse=True)
def instance(nestor, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    nestor.start("--cores", 4, "--grace", "1s")


def bash(nestor, script):
    done = subprocess.run(["bash", "-ec", script], cwd=nestor.cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_soft_limits_and_the_umask_are_each_submitters_own(nestor):
    look = "bash -c 'ulimit -Sa; umask'"
    changes = "ulimit -S -s 4000 -n 64 -c 0 -t 900 -f 5000 -v 9000000; umask 027"
    for setup in (changes, "true"):
        assert bash(nestor, f"{setup}; nestor run {look}") == bash(nestor, f"{setup}; {look}")
    inner = bash(nestor, f"{changes}; nestor alloc -n1 nestor run {look}")
    assert inner == bash(nestor, f"{changes}; {look}")


def test_a_low_limit_of_open_files_starts_many_tasks(nestor):
    nestor("stop")
    nestor.start("--cores", 16)
    assert bash(nestor, "ulimit -Sn 32; nestor run -n 16 sh -c 'ulimit -n'") == "32\n" * 16


def test_files_and_directories_are_made_with_the_umask(nestor):
    bash(nestor, "umask 077; nestor submit --wait --array 1-2 --cwd 'd{index}' -o o -e ../e true")
    modes = [(nestor.cwd / name).stat().st_mode & 0o777 for name in ("d1", "d2/o", "e")]
    assert modes == [0o700, 0o600, 0o600]


@pytest.mark.parametrize(
    ("inherited", "options", "threads"),
    [
        (None, "-c 3", "3"),
        ("64", "-c 2", "2"),
        ("2", "-c 4", "2"),
        ("2,2", "-c 4", "2,2"),
        ("4,2", "-c 4", "4"),
        ("64", "--env OMP_NUM_THREADS=16", "16"),
        (None, "-n 2 -c 2 --once", "2"),
    ],
)
def test_threads_suit_the_tasks_cores(nestor, inherited, options, threads):
    env = {"OMP_NUM_THREADS": inherited} if inherited else {}
    seen = nestor("run", *options.split(), "printenv", "OMP_NUM_THREADS", env=env)
    assert seen.stdout == f"{threads}\n"


def test_a_librarys_own_count_is_lowered_but_not_set(nestor):
    look = ["sh", "-c", "echo $MKL_NUM_THREADS-$OPENBLAS_NUM_THREADS"]
    env = {"MKL_NUM_THREADS": "64", "OPENBLAS_NUM_THREADS": ""}
    assert nestor("run", "-c", 2, *look, env=env).stdout == "2-\n"


def test_a_job_does_not_pass_its_own_thread_count_to_those_that_it_submits(nestor):
    inner = ["nestor", "run", "-c", 3, "printenv", "OMP_NUM_THREADS"]
    assert nestor("run", "-c", 1, *inner).stdout == "3\n"
    assert nestor("logs", nestor.submit("--wait", "-c1", *inner)).stdout == "3\n"
    assert nestor("logs", nestor("batch", "--wait", "-n3", *inner).stdout.strip()).stdout == "3\n"


@pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="needs MPICH")
@pytest.mark.parametrize(
    ("words", "threads"),
    [
        ("-c 4 mpiexec.mpich -n 2 sh rank", "2 2"),
        ("-c 4 ./mpi.sh", "1 1 1 1"),
        ("-n 4 --once ./mpi.sh", "1 1 1 1"),
    ],
)
def test_the_ranks_of_mpirun_share_the_cores(nestor, words, threads):
    # mpiexec fails if the ranks have ended before it has passed on the end of its input.
    (nestor.cwd / "rank").write_text('[ "$PMI_RANK" != 0 ] || cat; printenv OMP_NUM_THREADS\n')
    (nestor.cwd / "mpi.sh").write_text("#!/bin/sh\nmpiexec.mpich -n 4 sh rank\n")
    (nestor.cwd / "mpi.sh").chmod(0o755)
    seen = nestor("run", *words.split(), env={"OMP_NUM_THREADS": "64"})
    assert seen.stdout.split() == threads.split()


def test_variables_about_the_submitters_place_are_made_true(nestor):
    (nestor.cwd / "work").mkdir()
    env = {"PWD": str(nestor.cwd), "HOSTNAME": "login1", "XDG_RUNTIME_DIR": "/run/user/none"}
    seen = nestor("run", "--cwd", "work", "env", env=env).stdout.splitlines()
    assert {f"PWD={nestor.cwd}/work", f"HOSTNAME={socket.gethostname()}"} <= set(seen)
    assert not [line for line in seen if line.startswith("XDG_RUNTIME_DIR=")]
    os.symlink("work", link := nestor.cwd / "link")
    seen = nestor("run", "--cwd", "work", "printenv", "PWD", env={"PWD": str(link)})
    assert seen.stdout == f"{link}\n"
