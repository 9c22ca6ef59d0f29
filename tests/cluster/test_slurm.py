"""Whole instances inside a real Slurm, and over a real sshd, on three hosts."""

import json
from collections import Counter

import pytest

from support.cluster import build_allreduce, run_on_cluster
from support.data import REPOSITORY

HOSTS = ["node1", "node2", "node3"]
PRELUDE = """
await() { until eval "$1" 2>/dev/null; do sleep 0.1; done; }
has_lines() { [ "$(wc -l <"$1")" -ge "$2" ]; }
trap 'tail -n 20 slurm-*.out state/logs/* >&2 || true' ERR
"""
# Holds a lock for as long as it runs, so that two attempts at once would be seen.
ELEMENT = """#!/bin/sh
exec 9>"lock-$NESTOR_ITEM"
flock -n 9 || echo "$NESTOR_ITEM" >>overlaps
echo "$NESTOR_ITEM $(hostname)" >>starts
until [ -e open ] || [ "$NESTOR_ITEM" -le "${1-0}" ]; do sleep 0.1 9>&-; done
echo "$NESTOR_ITEM" >>ends
"""


@pytest.fixture
def cluster(tmp_path):
    def run(script, **options):
        return run_on_cluster(PRELUDE + script, tmp_path, timeout=70, **options)

    (tmp_path / "element").write_text(ELEMENT)
    (tmp_path / "element").chmod(0o755)
    run.lines = lambda name: (tmp_path / name).read_text().splitlines()
    run.json = lambda name: json.loads((tmp_path / name).read_text())
    return run


def test_one_line_in_a_batch_script_spans_the_allocation(cluster, tmp_path):
    build_allreduce(tmp_path)
    (tmp_path / "ensemble.sh").write_text("""
    set -e
    nestor run -N3 -n6 ./allreduce >mpi
    nestor submit -t 1h --name long true >long
    nestor submit --array 1-40 ./element
    """)
    cluster(
        """
        sbatch -Q -N3 -n7 -t10 --wrap \
          'nestor start --state-dir state -- sh ensemble.sh; echo $? >rc'
        await 'has_lines starts 7 || [ -e rc ]'
        export NESTOR_URI=state
        nestor status --json >status
        nestor resources --json >resources
        nestor cancel $(cat long)
        touch open
        await 'has_lines rc 1'
        """,
        cpus=[2, 3, 2],
    )
    assert cluster.lines("mpi") == ["size=6 sum=15"]
    resources = cluster.json("resources")
    assert (sorted(resources["nodes"]), resources["total"]["core"]) == (HOSTS, 7)
    first_starts = Counter(line.split()[1] for line in cluster.lines("starts")[:7])
    assert first_starts == {"node1": 2, "node2": 3, "node3": 2}
    (too_long,) = [job for job in cluster.json("status") if job["name"] == "long"]
    assert too_long["state"] == "pending" and "end" in too_long["reason"]
    assert sorted(map(int, cluster.lines("ends"))) == list(range(1, 41))
    assert cluster.lines("rc") == ["0"]


def test_a_host_that_is_cut_off_loses_its_work_and_is_used_again_when_it_is_back(cluster, tmp_path):
    cluster("""
    sbatch -Q -N3 -n6 --no-kill --wrap 'nestor start --state-dir state --lease 3s -- sleep 600'
    export NESTOR_URI=state
    await 'nestor info --json | grep -q running'
    job=$(nestor submit --array 1-12 ./element)
    await 'has_lines starts 6'
    ip link set node3 down
    await 'nestor events | grep -q node-lost'
    touch open
    nestor wait $job
    ip link set node3 up
    await 'nestor events | grep -q node-joined'
    nestor run -N3 hostname >hosts
    nestor stop
    """)
    assert sorted(map(int, cluster.lines("ends"))) == list(range(1, 13))
    assert len(cluster.lines("starts")) == 14 and not (tmp_path / "overlaps").exists()
    assert sorted(cluster.lines("hosts")) == HOSTS


def test_the_same_script_finishes_on_two_hosts_what_a_cancelled_job_left(cluster, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\nnestor start --state-dir state -- nestor submit --array 1-30 ./element 10\n"
    )
    cluster("""
    job=$(sbatch --parsable -N3 -n6 job.sh)
    await 'has_lines starts 16 && nestor --uri state status --json | grep "completed.: 10" >&2'
    scancel $job
    await '[ -z "$(squeue -h)" ]'
    nestor --uri state status --json >between
    touch open
    sbatch -Q -N2 -n4 job.sh
    await '[ -z "$(squeue -h)" ]'
    nestor --uri state status --json >after
    """)
    (between,), (after,) = cluster.json("between"), cluster.json("after")
    counts = {state: count for state, count in between["counts"].items() if count}
    assert counts == {"completed": 10, "pending": 20}
    assert after["state"] == "completed"
    assert sorted(map(int, cluster.lines("ends"))) == list(range(1, 31))
    assert len({line.split()[1] for line in cluster.lines("starts")[16:]}) == 2
    assert not (tmp_path / "overlaps").exists()


def test_the_instance_stops_before_the_allocation_ends_and_resumes_under_salloc(cluster):
    cluster("""
    salloc -Q -N3 -n3 -t1 nestor start --stop-before 53s -- nestor submit --array 1-5 ./element 2 \
      || echo $? >rc
    touch open
    salloc -Q -N1 -n2 nestor resume
    """)
    assert cluster.lines("rc") == ["75"]
    assert sorted(map(int, cluster.lines("ends"))) == [1, 2, 3, 4, 5]
    assert {line.split()[1] for line in cluster.lines("starts")} == set(HOSTS)  # never the login


def test_the_ranks_of_srun_form_one_instance(cluster, tmp_path):
    script = "srun -N3 -n6 nestor start -- sh -c 'echo once; nestor run -N3 -n6 hostname'"
    assert sorted(cluster(script).stdout.split()) == sorted([*HOSTS, *HOSTS, "once"])
    assert len(list((tmp_path / ".nestor").glob("*/state.db"))) == 1


def test_tasks_and_clients_carry_on_when_the_leader_is_killed(cluster, tmp_path):
    (tmp_path / "talk").write_text("echo before; NESTOR_ITEM=$1 ./element; echo after\n")
    (tmp_path / "ensemble.sh").write_text("""
    set -e
    nestor drain node1
    nestor run sh talk 7 >ran & running=$!
    nestor alloc -n1 nestor run sh talk 8 >allocated & allocating=$!
    nestor submit sh talk 9 >job
    until [ "$(cat starts | wc -l)" = 3 ]; do sleep 0.1; done
    nestor undrain node1
    nestor submit --wait --array 1-3 ./element
    wait $running
    wait $allocating
    """)
    cluster("""
    sbatch -Q -N3 -n6 --wrap 'nestor start --state-dir state -- sh ensemble.sh; echo $? >rc'
    await 'has_lines starts 6'
    export NESTOR_URI=state
    nestor wait $(cat job) & waiting=$!
    nestor logs -f $(cat job) >followed & following=$!
    await 'has_lines followed 1'
    kill -9 $(nestor info --json | grep -Po '"pid": *\\K[0-9]+')
    await 'has_lines starts 8'
    touch open
    wait $waiting
    wait $following
    await 'has_lines rc 1'
    """)
    starts = Counter(line.split()[1] for line in cluster.lines("starts"))
    assert starts == {"node1": 4, "node2": 2, "node3": 2}
    for name in ("ran", "allocated", "followed"):
        assert cluster.lines(name) == ["before", "after"]
    assert cluster.lines("rc") == ["0"] and not (tmp_path / "overlaps").exists()


def test_hosts_over_ssh(cluster):
    result = cluster(
        """
        nestor start --hosts 'node[1-3]' --interface 198.18.0.0/24 -- nestor run -N3 hostname
        await '! pgrep -f nestor[.]broker >/dev/null'
        nestor start --hosts node1,nowhere -- touch ran 2>refusal || echo $? >rc
        [ ! -e ran ]
        """,
        slurm=False,
        ssh=True,
    )
    assert sorted(result.stdout.split()) == HOSTS
    (refusal,) = cluster.lines("refusal")
    assert "nowhere" in refusal and cluster.lines("rc") == ["2"]


def test_a_heterogeneous_job_offers_the_cores_gpus_and_memory_of_each_part(cluster):
    cluster(
        """
        salloc -Q -N1 -n3 --mem=100 --gpus-per-node=2 : -N2 -n2 --mem=200 nestor start -- sh -ec '
          nestor resources --json >resources
          nestor run -g2 sh -c "hostname; printenv CUDA_VISIBLE_DEVICES" >seen'
        """,
        cpus=[3, 1],
        gpus=2,
    )
    total = cluster.json("resources")["total"]
    assert (total["core"], total["gpu"], total["memory"]) == (5, 2, 500 * 2**20)
    assert cluster.lines("seen") == ["node1", "0,1"]


def test_the_requeueing_script_goes_on_until_the_ensemble_is_done(cluster, tmp_path):
    (tmp_path / "ensemble.sh").write_text("#!/bin/sh\nnestor submit --array 1-6 ./element 2\n")
    (tmp_path / "ensemble.sh").chmod(0o755)
    cluster(f"""
    sbatch -Q -N2 -t10 -o slurm-1.out {REPOSITORY}/deploy/slurm-requeue.sbatch
    await 'has_lines starts 6'
    nestor --uri ensemble-1 stop
    await '[ "$(squeue -h -o %T)" = PENDING ]'
    touch open
    scontrol update job=1 StartTime=now
    await '[ -z "$(squeue -h)" ]'
    """)
    assert sorted(map(int, cluster.lines("ends"))) == [1, 2, 3, 4, 5, 6]
    assert len(cluster.lines("starts")) == 10
