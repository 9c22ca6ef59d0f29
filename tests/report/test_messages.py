"""The error in a run's output, and which errors are the same."""

import pytest

from nestor.report.likeness import in_common, pattern
from nestor.report.messages import read_ending

RULE = "-" * 74
ABORT = f"""{RULE}
MPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD
with errorcode 1.

NOTE: invoking MPI_ABORT causes Open MPI to kill all MPI processes.
{RULE}
[n1:08831] 1 more process has sent help message help-mpi-api.txt / mpi-abort
"""
LOST = "ERROR: Lost atoms: original 256 current 49 (src/thermo.cpp:526)"
LAMMPS = f"Step Temp\n 0 1e5\n{LOST}\nLast command: run 100\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\n'
FRAMES = "".join(f"[n1:88] [{n:2}] ./md(+0x1192)[0x561853257192]\n" for n in range(20))
R_WARNINGS = "".join(f"{n}: In log(x) :\n  NaNs produced\n" for n in range(1, 9))


def ending(stdout, stderr, was_killed=False):
    tails = {"stdout": stdout.encode(), "stderr": stderr.encode()}
    return read_ending(tails, was_killed=was_killed)


@pytest.mark.parametrize(
    ("stdout", "stderr", "message"),
    [
        (LAMMPS, "", LOST),
        (LAMMPS, f"Loading module lammps\n{ABORT}", LOST),
        (LAMMPS, f"{TRACEBACK}subprocess.CalledProcessError: Command 'lmp' returned 1.\n", LOST),
        ("mesh is open\n", ABORT, "mesh is open"),
        ("mesh is open\n", "application called MPI_Abort(MPI_COMM_WORLD, 1)\n", "mesh is open"),
        ("step 1\n", f"{TRACEBACK}fit.Diverged: at 3\n" + "advice\n" * 20, "fit.Diverged: at 3"),
        ("", f"{TRACEBACK}KeyError: 1\n\nDuring handling:\n\n{TRACEBACK}Stop: x\n", "Stop: x"),
        ("", "\x1b[31mbad input\x1b[0m\na.py:3: UserWarning: late\n  warn()\n", "bad input"),
        ("L2 error: 0.003\nError = 1e-3\n", "giving up\n", "giving up"),
        ("ERROR: try again\n" + "step\n" * 30 + "disk is full\n", "", "disk is full"),
        ("", "Error in f(1) : \n  no fit\nCalls: f\nExecution halted\n", "Error in f(1) : no fit"),
        ("", f"Error: x\nIn addition: Warning messages:\n{R_WARNINGS}Execution halted", "Error: x"),
        ("", f"[n1:88] Signal: Bus error (7)\n{FRAMES}", "Signal: Bus error (7)"),
        ("", "a.c:1: error: no x\nmake: *** [a.o] Error 1\n", "a.c:1: error: no x"),
        ("", ABORT, None),
    ],
)
def test_the_message(stdout, stderr, message):
    assert ending(stdout, stderr).message == message


def test_a_run_that_was_killed_has_a_message_only_if_it_names_an_error():
    assert ending("sample liver\n", "", was_killed=True) == (None, "sample liver")
    hung = ending("step 5\n", f"{TRACEBACK}OSError: rank 3 is gone\n", was_killed=True)
    assert hung.message == "OSError: rank 3 is gone"


def test_the_quote_keeps_what_explains_the_error():
    assert ending(LAMMPS, ABORT).quote == LAMMPS.strip()


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("lost 3 of 4000 at -1.5e-3", "lost 17 of 4000 at nan", "lost # of 4000 at #"),
        ("no '/data/liver/x'", "no 'runs/lung/y'", "no '#'"),
        ("cannot read liver.fastq", "cannot read lung.fastq", "cannot read #"),
        ("at 0x7ffe on node07", "at 0x55aa on node12", "at # on node#"),
        ("bad shape (3, 4)", "bad shape (3, 4, 5)", "bad shape (#)"),
        ("needs 512 MiB", "needs 1.2 GiB", "needs # #"),
        ("run 3fa9c2d1 died", "run 77b0e4aa died", "run # died"),
        ("Mon 23:59 failed", "Tue 00:01 failed", "# #:# failed"),
    ],
)
def test_runs_of_one_error(first, second, common):
    assert pattern(first) == pattern(second)
    assert in_common(first, second) == in_common(common, first) == common


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("KeyError: 'alpha'", "KeyError: 'beta'"),
        ("No module named 'h5py'", "No module named 'mpi4py'"),
        ("[Errno 2] No such file: '/a'", "[Errno 13] Permission denied: '/a'"),
        ("json.JSONDecodeError: 1", "linalg.LinAlgError: 1"),
    ],
)
def test_different_errors(first, second):
    assert pattern(first) != pattern(second)
