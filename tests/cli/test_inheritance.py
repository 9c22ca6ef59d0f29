"""What surrounds an instance does not leak into its tasks, at any depth."""

import os
import signal

import pytest

from nestor.api import connect

STEP_PREFIXES = ("SLURM_", "PMI", "NESTOR_")
UUIDS = ["GPU-8f6b1c2e-0000-4000-8000-000000000002", "GPU-8f6b1c2e-0000-4000-8000-000000000005"]


def environment_in(client, **options):
    job = client.submit(["env", "-0"], **options)
    assert job.wait().state == "completed"
    return dict(entry.split("=", 1) for entry in os.fsdecode(job.stdout()).split("\0") if entry)


def test_signals_and_descriptors_of_the_starting_shell_stay_there(nestor):
    def spoil():
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGCHLD:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    look = "grep -E '^Sig(Blk|Ign)' /proc/self/status; exec ls /proc/self/fd"
    with open(os.devnull) as stray:
        words = ["start", "nestor", "run", "bash", "-c", look]
        start = nestor.spawn(*words, pass_fds=[stray.fileno()], preexec_fn=spoil)
    _, blocked, _, ignored, *descriptors = start.communicate()[0].split()
    assert int(blocked, 16) == int(ignored, 16) & (2**31 - 1) == 0
    assert descriptors == ["0", "1", "2", "3"]


def test_a_job_from_a_job_gets_none_of_its_step_variables_and_a_usable_tmpdir(nestor):
    outer = {"SLURM_PROCID": "7", "PMI_RANK": "7", "PMIX_RANK": "7"}
    (local := nestor.cwd / "node-local").mkdir()
    inner = "nestor run env; nestor run mktemp"
    script = f"rmdir $TMPDIR; nestor batch --wait sh -c '{inner}' >/dev/null && nestor logs 2"
    nestor.start("--cores", 2, env=outer)
    options = ["--array", "7-7", "--env", "SLURM_*", "--env", f"TMPDIR={local}"]
    nestor.submit("--wait", *options, "sh", "-c", script, env=outer)
    *lines, made = nestor("logs", 1).stdout.splitlines()
    os.unlink(made)
    assert {"NESTOR_JOB_ID=1", "NESTOR_RANK=0"} <= set(lines)
    assert not [line for line in lines if line.startswith(STEP_PREFIXES) and line.endswith("=7")]


@pytest.mark.parametrize(
    ("variable", "names"),
    [("CUDA_VISIBLE_DEVICES", UUIDS), ("ROCR_VISIBLE_DEVICES", ["2", "5"])],
    ids=["uuids", "amd"],
)
def test_gpus_keep_their_names_two_levels_down(nestor, monkeypatch, variable, names):
    monkeypatch.setenv(variable, ",".join(names))
    with connect(nestor.start("--cores", 3)) as root:
        assert environment_in(root, gpus_per_task=2)[variable] == ",".join(names)
        root.submit(["sleep", 1000], gpus_per_task=1)
        child = root.batch([], gpus_per_task=1, keep_alive=True).child()
        grandchild = child.batch([], gpus_per_task=1, keep_alive=True).child()
        assert environment_in(grandchild, gpus_per_task=1)[variable] == names[1]
        assert environment_in(grandchild)[variable] == ""
