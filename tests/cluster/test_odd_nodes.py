"""Nodes that lack a file, know themselves by another name, or lose their broker."""

import subprocess

from nestor.api import connect
from support.cluster import require, run_on_cluster, unavailable
from support.command import Nestor
from support.leaks import is_alive
from support.nodes import follower
from support.waiting import PATIENCE_SECONDS, wait_until


def test_a_program_or_directory_that_one_node_lacks_ends_the_job_on_all(nestor):
    require("unshare")
    if subprocess.run(["unshare", "--mount", "true"], stderr=subprocess.DEVNULL).returncode:
        unavailable("needs root, to hide a directory from one node")
    (folder := nestor.cwd / "local" / "folder").mkdir(parents=True)
    (program := folder / "program").write_text("#!/bin/sh\nexec sleep 1000\n")
    program.chmod(0o755)
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none local && exec "$@"', "sh"]
    lacking = Nestor(nestor.cwd, wrapper=hiding)
    with connect(nestor.start("--emulate", "--nodes", 1, "--cores", 1, "--listen")) as client:
        lacking.spawn("join", client.uri, "--name", "lacking", "--cores", 1)
        for command, cwd, path in ([program], "/", program), (["sleep", 1000], folder, folder):
            status = client.submit(command, cwd=cwd, nodes=2).wait(PATIENCE_SECONDS)
            assert status.state == "failed"
            assert f"{str(path)!r} on lacking" in status.reason
        # A job ends only once its tasks are gone, so the one on the good node was killed.
        assert client.resources()["free"]["core"] == 2
    lacking.close()


def test_a_killed_follower_takes_the_descendants_of_its_tasks_along(nestor):
    uri = nestor.start("--emulate", "--nodes", 2, "--cores", 1, "--grace", "0s", "--lease", "4s")
    script = "(trap '' TERM; exec setsid sleep 1000) & [ $NESTOR_NODE = node1 ] && echo $$ $!; wait"
    with connect(uri) as client:
        job = client.submit(["sh", "-c", script], array=2)
        pids = list(map(int, wait_until(job.stdout).split()))
        follower("node1").kill()
        wait_until(lambda: not any(map(is_alive, pids)))


def test_hosts_that_lack_the_listed_domain_and_resolve_to_loopback(tmp_path):
    """Each host has Debian's /etc/hosts, where its own name is 127.0.1.1."""
    (launcher := tmp_path / "blaunch").write_text(
        """#!/bin/sh
        host=${2%%.*}; shift 2
        printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n' $host > hosts.$host
        exec on-node $host unshare --mount sh -c 'mount --bind hosts.$0 /etc/hosts; exec "$@"' \
          $host "$@"
        """
    )
    launcher.chmod(0o755)
    domain = ".cluster.example"
    script = f"""
    export PATH=$PWD:$PATH LSB_MCPU_HOSTS='node1{domain} 1 node2{domain} 1'
    blaunch -no-shell node1 nestor start sh -c \
      'echo ran; nestor run -N2 sh -c "echo \\$NESTOR_RANK \\$NESTOR_NODE \\$(hostname)" | sort'
    """
    lines = run_on_cluster(script, tmp_path, nodes=2, slurm=False).stdout.splitlines()
    assert lines == ["ran", f"0 node1{domain} node1", f"1 node2{domain} node2"]
