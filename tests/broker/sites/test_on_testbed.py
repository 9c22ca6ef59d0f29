"""The launch commands against a real Slurm and sshd."""

import json
from pathlib import Path

from support.cluster import run_on_cluster

PROBE = f"python {Path(__file__).with_name('probe.py')}"
MIB = 2**20


def views(script, folder, **cluster):
    lines = run_on_cluster(script, folder, **cluster).stdout.splitlines()
    return sorted((json.loads(line) for line in lines), key=lambda view: view["hostname"])


def column(views, key):
    return [view[key] for view in views]


def test_a_batch_job_on_uneven_nodes(tmp_path):
    script = f"""
    sbatch -Q --wait -N3 -n9 -t7 --mem=100 --gpus-per-node=1 -o out -e err --wrap \
      'SLURM_EXACT=1 SRUN_CPUS_PER_TASK=1 SQUEUE_STATES=PD {PROBE} launch' || cat err >&2
    cat out
    """
    seen = views(script, tmp_path, cpus=[2, 4, 3], gpus=2)
    assert column(seen, "own") == [
        ["node1", 2, 1, 100 * MIB],
        ["node2", 4, 1, 100 * MIB],
        ["node3", 3, 1, 100 * MIB],
    ]
    assert column(seen, "step_cpus") == ["2", "4", "3"]
    assert column(seen, "gpus") == ["0"] * 3
    assert column(seen, "minutes_left") == [7] * 3
    assert seen[0]["step"] == [None, []]
    assert seen[1]["arguments"] == ["", "it's $HOME"]


def test_salloc_from_the_login_host(tmp_path):
    script = f"salloc -Q -N2 -n4 -c2 --gpus-per-task=1 --mem-per-cpu=10 {PROBE} launch"
    login, *nodes = views(script, tmp_path, nodes=2, cpus=4, gpus=2)
    assert (login["hostname"], login["own"], login["minutes_left"]) == ("login", None, None)
    assert column(nodes, "own") == [["node1", 4, 2, 40 * MIB], ["node2", 4, 2, 40 * MIB]]
    assert column(nodes, "step_cpus") == ["4", "4"]


def test_gpus_counted_for_the_whole_job(tmp_path):
    _, *nodes = views(f"salloc -Q -N3 --gpus=5 {PROBE} launch", tmp_path, gpus=2)
    assert sorted(column(nodes, "gpus")) == ["0", "0,1", "0,1"]


def test_a_heterogeneous_job(tmp_path):
    script = f"salloc -Q -t9 -N1 -n4 --mem=100 : -t9 -N2 -n4 --mem=200 {PROBE} launch"
    login, *nodes = views(script, tmp_path, cpus=[4, 2])
    assert login["hosts"] == [
        ["node1", 4, None, 100 * MIB],
        ["node2", 2, None, 200 * MIB],
        ["node3", 2, None, 200 * MIB],
    ]
    assert login["minutes_left"] == 9
    assert column(nodes, "own") == login["hosts"]
    assert column(nodes, "step_cpus") == ["4", "2", "2"]


def test_every_rank_of_srun_knows_the_step(tmp_path):
    seen = views(f"salloc -Q -N3 -n7 srun -N2 -n2 -r1 {PROBE} report", tmp_path, cpus=[1, 2, 4])
    assert column(seen, "step") == [[0, ["node2", "node3"]], [1, ["node2", "node3"]]]
    assert [own[:2] for own in column(seen, "own")] == [["node2", 2], ["node3", 4]]


def test_one_task_of_srun_launches_the_rest(tmp_path):
    seen = views(f"salloc -Q -N3 -n7 srun -N1 -n1 {PROBE} launch", tmp_path, cpus=[1, 2, 4])
    assert [own[:2] for own in column(seen, "own")] == [["node1", 1], ["node2", 2], ["node3", 4]]


def test_ssh(tmp_path):
    script = f"on-node node1 {PROBE} launch node1 node2 node3"
    seen = views(script, tmp_path, slurm=False, ssh=True)
    assert column(seen, "hostname") == ["node1", "node2", "node3"]
    assert column(seen[1:], "arguments") == [["node2", "it's $HOME"], ["node3", "it's $HOME"]]


def test_the_death_of_one_broker_spares_the_others(tmp_path):
    # node2 reports only after srun has told of the death on node1.
    (tmp_path / "launch.py").write_text("""
import os, subprocess
from nestor.broker.sites import detect

site = detect()
task = "if [ $(hostname) = node1 ]; then kill -9 $$; else read line <told; touch alive; fi"
(command,) = site.launch_commands(site.hosts, ["sh", "-c", task])
environ = site.launch_environment(os.environ)
with subprocess.Popen(command, env=environ, stderr=subprocess.PIPE, text=True) as srun:
    next(line for line in srun.stderr if "Killed" in line)
    with open("told", "w") as told:
        print(file=told)
    srun.stderr.read()
""")
    script = "mkfifo told; SLURM_KILL_BAD_EXIT=1 salloc -Q -N2 python launch.py"
    run_on_cluster(script, tmp_path, nodes=2)
    assert (tmp_path / "alive").exists()
