"""The real Snakemake. Each of its jobs starts another, so these workflows are small."""

import os
import signal
import subprocess

import pytest

from nestor.api import connect
from support.cluster import build_allreduce, require
from support.waiting import PATIENCE_SECONDS, wait_until

SAMPLE = "it's $HOME"

GOOD = """
workdir: "work dir"
envvars: "TOKEN"

rule all:
    input: expand("{sample}.txt", sample=SAMPLE), "sum.txt"

rule measure:
    output: "{sample}.txt"
    threads: 3
    priority: 7
    resources: mem="100MB", runtime="2h", gpu=1, io_mb_per_s=30, licence=2, api_calls=1
    shell: "echo {threads} $CUDA_VISIBLE_DEVICES $TOKEN > {output:q}; " + GATE

rule reduce:
    output: "reduced.txt"
    group: "pair"
    resources: tasks=2, mpi="mpiexec.mpich"
    shell: "{resources.mpi} -n {resources.tasks} ../allreduce > {output}"

rule copy:
    input: "reduced.txt"
    output: "sum.txt"
    group: "pair"
    shell: "cp {input} {output}"
"""

BAD = """
rule all:
    input: "broken", "huge"

rule broken:
    output: "broken"
    shell: "printf '%s such %s\\\\n' no genome >&2; exit 3"

rule huge:
    output: "huge"
    resources: gpu=99
    shell: "touch {output}"
"""

ENDLESS = """
rule all:
    input: "1.out", "2.out"

rule endless:
    output: "{n}.out"
    threads: 4
    shell: "touch {output}; " + GATE
"""


@pytest.fixture
def snakemake(gate):
    """Starts it on a Snakefile. Were its own interval between checks used, no test would end."""
    started = []

    def start(folder, rules, *options):
        (folder / "Snakefile").write_text(f"SAMPLE = {SAMPLE!r}\nGATE = {gate.script!r}\n{rules}")
        command = ["snakemake", "--executor=nestor", "--jobs=unlimited", "--scheduler=greedy"]
        started.append(
            subprocess.Popen(
                [*command, "--seconds-between-status-checks=9999", *options],
                cwd=folder,
                env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "TOKEN": "s3cret"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, status):
    output, _ = process.communicate(timeout=2 * PATIENCE_SECONDS)
    assert process.returncode == status and "Traceback" not in output, output
    return output


def test_a_workflow_gets_what_its_rules_ask_for(nestor, snakemake, gate):
    require("mpiexec.mpich")
    (folder := nestor.cwd / "my project").mkdir()
    build_allreduce(folder)
    pools = ["--cores", 6, "--io", "100MB/s", "--resource", "licence=5"]
    uri = nestor.start(*pools, env={"CUDA_VISIBLE_DEVICES": "4"})
    process = snakemake(folder, GOOD, "--nestor-uri", uri)
    results = folder / "work dir"
    with connect(uri) as client:
        wait_until(lambda: client.status(state="completed") or process.poll() is not None)
        resources = client.resources()
        gate.open()
        finish(process, 0)
        jobs = {job.name: job for job in client.status(all=True)}

    used = {pool: total - resources["free"][pool] for pool, total in resources["total"].items()}
    assert used == {"core": 3, "gpu": 1, "memory": 10**8, "io": 30 * 10**6, "licence": 2}
    assert sorted(jobs) == ["measure", "pair_copy_reduce"]
    assert (jobs["measure"].priority, jobs["measure"].time_limit) == (7, 7200)
    assert (results / f"{SAMPLE}.txt").read_text() == "3 4 s3cret\n"
    assert (results / "sum.txt").read_text() == "size=2 sum=1\n"


def test_failures_show_their_causes_on_an_instance_of_the_workflows_own(tmp_path, snakemake):
    output = finish(snakemake(tmp_path, BAD, "--keep-going"), 1)
    assert "Started a Nestor instance" in output
    assert "Nestor refused it: the job can never run here: needs 99 GPUs" in output
    assert "(exited with status 1)\n        | no such genome\n" in output
    assert "non-zero exit status 3" in output and "Building DAG" not in output.split("| ", 1)[1]
    (log,) = tmp_path.glob(".snakemake/nestor/*/1.log")
    assert str(log) in output and "no such genome" in log.read_text()


def test_ctrl_c_cancels_the_workflows_jobs_and_no_others(client, nestor, snakemake):
    other = client.submit(["true"], hold=True)
    process = snakemake(nestor.cwd, ENDLESS)
    wait_until(lambda: list(nestor.cwd.glob("*.out")) or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    finish(process, 1)
    assert [job.state for job in client.status(name="endless")] == ["cancelled"] * 2
    assert other.status().state == "pending"
