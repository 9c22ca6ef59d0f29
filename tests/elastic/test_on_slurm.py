"""The job tree across the hosts of a real Slurm."""

from support.cluster import run_on_cluster

PRELUDE = """
await() { until eval "$1" 2>/dev/null; do sleep 0.1; done; }
trap 'find . -name "*.log" -o -name "slurm-*.out" | xargs tail -n 20 >&2' ERR
export NESTOR_URI=state
"""


def run(script, cwd):
    return run_on_cluster(PRELUDE + script, cwd, timeout=90).stdout.split()


def test_a_grandchilds_grow_travels_up_two_levels(tmp_path):
    script = """
    env -u NESTOR_URI sbatch -Q -N3 -n6 --wrap 'nestor start --state-dir state -- sleep 600'
    await 'nestor info --json | grep -q running'
    nestor batch -N1 --keep-alive >/dev/null
    nestor --in 1 batch -N1 --keep-alive >/dev/null
    nestor --in 1/1 run hostname
    nestor --in 1/1 grow -N1
    nestor --in 1/1 run -N2 hostname | sort
    nestor events 1 | grep -c grown
    nestor --in 1/1 shrink -N1
    nestor --in 1 shrink -N1
    nestor run -N2 hostname | sort
    nestor stop
    await '! pgrep -f nestor[.]broker >/dev/null'
    """
    assert run(script, tmp_path) == ["node1", "node1", "node2", "1", "node2", "node3"]


def test_a_second_allocation_joins_and_leaves_cleanly(tmp_path):
    script = """
    env -u NESTOR_URI sbatch -Q -N1 -n2 --wrap 'nestor start --state-dir state -- sleep 600'
    await 'nestor info --json | grep -q running'
    guest=$(sbatch --parsable -N2 -n2 --wrap 'exec nestor join state')
    await '[ $(nestor events | grep -c node-joined) = 2 ]'
    nestor run -N3 -n3 hostname | sort
    nestor run -n4 true
    nestor submit -n5 true 2>/dev/null || echo refused
    scancel --batch --signal TERM $guest
    await '[ $(nestor events | grep -c "node-l") = 2 ]'
    nestor events | grep -c node-left
    nestor stop
    """
    assert run(script, tmp_path) == ["node1", "node2", "node3", "refused", "2"]


def test_hosts_that_joined_over_ssh_leave_when_join_is_told_to(tmp_path):
    script = """
    env -u NESTOR_URI nestor start --detach --listen --cores 1 --state-dir state >/dev/null
    nestor join --hosts 'node[1-2]' state &
    await '[ $(nestor events | grep -c node-joined) = 2 ]'
    nestor run -N3 hostname | sort
    kill $!
    await '[ $(nestor events | grep -c "node-l") = 2 ]'
    nestor events | grep -c node-left
    nestor stop
    await '! pgrep -f nestor[.]broker >/dev/null'
    """
    result = run_on_cluster(PRELUDE + script, tmp_path, nodes=2, slurm=False, ssh=True)
    assert result.stdout.split() == ["login", "node1", "node2", "2"]
