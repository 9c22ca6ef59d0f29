"""Workers as jobs: what they get, when they come and go, and what follows when they die."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import zmq

from nestor.api import Executor, NestorError, RefusedError, StoppedError, WorkerError, connect
from support.cluster import run_on_cluster


def workers(client, state=None):
    return client.status(name="worker", state=state, all=True)


def test_workers_start_with_demand_and_leave_when_idle(client, gate, wait_until):
    with Executor(client, idle_timeout=0) as pool:
        assert workers(client) == []
        futures = [pool.submit(subprocess.call, gate.command) for _ in range(2)]
        wait_until(lambda: all(future.running() for future in futures))
        assert len(workers(client)) == 2
        futures += [pool.submit(subprocess.call, gate.command) for _ in range(8)]
        wait_until(lambda: sum(future.running() for future in futures) == 4)
        assert client.resources()["free"]["core"] == 0
        gate.open()
        assert client.wait_all(timeout=60)
        assert [job.state for job in workers(client)] == ["completed"] * 4
        assert pool.submit(print, "again").result() is None
    assert client.job(5).stdout() == b"again\n"
    assert client.status(state=["pending", "running"]) == []


def test_a_worker_gets_what_it_asks_for_and_waits_its_turn(nestor, gate, wait_until):
    uri = nestor.start(
        *("--cores", 4, "--resource", "license=1", "--io", "100MB/s"),
        env={"CUDA_VISIBLE_DEVICES": "2,5"},
    )
    with connect(uri) as client:
        client.submit(gate.command, resources={"license": 1})
        asks = {"cores_per_task": 3, "gpus_per_task": 1, "mem": "1G", "io": "60MB/s"}
        with Executor(client, **asks, resources={"license": 1}, env={"A": "b"}) as pool:
            future = pool.submit(
                lambda: [os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "A")]
            )
            (waiting,) = wait_until(lambda: workers(client))
            assert (waiting.state, "license" in waiting.reason) == ("pending", True)
            gate.open()
            assert future.result() == ["2", "b"]
            usage = client.resources()
            used = {name: usage["total"][name] - free for name, free in usage["free"].items()}
            assert (used["core"], used["gpu"], used["memory"]) == (3, 1, 2**30)


def test_pending_workers_are_withdrawn_with_the_demand(client, gate, wait_until):
    client.submit(gate.command, tasks=4)
    with Executor(client, idle_timeout=0) as pool:
        future = pool.submit(int)
        wait_until(lambda: workers(client, "pending"))
        assert future.cancel()
        wait_until(lambda: workers(client, "cancelled"))


def test_bad_options_are_refused_at_once(client):
    for options, cause in [
        ({"cores_per_task": 5}, "core"),
        ({"gpus_per_task": 1}, "(?i)gpu"),
        ({"max_workers": 0}, "max_workers is 0"),
        ({"retries": 1.5}, "retries is 1.5"),
        ({"cores": 1}, "did you mean cores_per_task"),
        ({"array": 3}, "not an option here"),
        ({"cache": ".."}, "cannot name a cache"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            Executor(client, **options)
    assert client.status(all=True) == []


def test_a_call_that_kills_its_worker_fails_alone(client, tmp_path):
    def step(n):
        if n == 700:
            with open(tmp_path / "tries", "a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGSEGV)
        return n

    with Executor(client, max_workers=2, retries=1) as pool:
        futures = [pool.submit(step, n) for n in range(1000)]
    with pytest.raises(WorkerError, match=r"step lost its worker 2 times, at last job .*SIGSEGV"):
        futures.pop(700).result()
    assert [future.result() for future in futures] == [n for n in range(1000) if n != 700]
    assert (tmp_path / "tries").read_text() in ("xx", "xxx")  # the first may be in company


def test_a_death_brings_the_last_words_and_a_cancel_uses_no_retry(client, gate, wait_until):
    def die():
        print("out of luck", file=sys.stderr)
        os._exit(9)

    with Executor(client, max_workers=1, retries=0) as pool:
        error = pool.submit(die).exception()
        assert "status 9" in str(error)
        assert "out of luck" in str(error.__cause__)
        future = pool.submit(subprocess.call, gate.command)
        wait_until(future.running)
        client.wait(*client.cancel(name="worker"))
        gate.open()
        assert future.result() == 0


def test_an_initializer_that_fails_ends_the_executor_with_its_cause(client):
    with Executor(client, initializer=open, initargs=("/no/model",)) as pool:
        futures = [pool.submit(int) for _ in range(20)]
        for future in futures:
            with pytest.raises(WorkerError, match=r"no worker could start: job .*'/no/model'"):
                future.result()
        with pytest.raises(WorkerError, match="FileNotFoundError"):
            pool.submit(int)
    assert len(workers(client)) <= 4


def test_a_worker_with_another_python_says_so(client, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 99, 0)")
    with (
        Executor(client, env={"PYTHONPATH": tmp_path}) as pool,
        pytest.raises(WorkerError, match=r"the worker has Python 3\.99 and the client 3\.1"),
    ):
        pool.submit(int).result()


def test_a_worker_makes_way_for_a_new_one_before_its_time_limit(client, wait_until):
    with Executor(client, max_workers=1, time_limit=4, retries=0) as pool:
        first = pool.submit(os.getpid).result()
        wait_until(lambda: pool.submit(os.getpid).result() != first)
    assert client.job(1).status().state == "completed"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda each: each.name)
def test_workers_end_with_their_client(client, gate, wait_until, number):
    program = f"""if True:
    import subprocess, time
    from nestor.api import Executor
    with Executor() as pool:
        futures = [pool.submit(subprocess.call, {gate.command}) for _ in range(9)]
        while not futures[3].running():
            time.sleep(0.01)
        print(flush=True)
        futures[0].result()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert client.wait_all(timeout=60)
    assert len(workers(client, ["cancelled", "completed"])) == 4


def test_a_program_that_never_shuts_down_still_gets_its_calls_done(client, script, tmp_path):
    result = script("""
    import pathlib
    from nestor.api import Executor

    Executor().submit(pathlib.Path("dropped").touch)
    pool = Executor()
    pool.submit(pathlib.Path("kept").touch)
    """)
    assert result.stderr == ""
    assert (tmp_path / "dropped").exists() and (tmp_path / "kept").exists()
    assert [job.state for job in workers(client)] == ["completed"] * 2


@pytest.mark.parametrize(("ending", "error"), [("stop", StoppedError), ("close", NestorError)])
def test_calls_fail_when_the_instance_or_the_client_ends(client, gate, wait_until, ending, error):
    with Executor(client, max_workers=1) as pool:
        futures = [pool.submit(subprocess.call, gate.command) for _ in range(2)]
        wait_until(futures[0].running)
        getattr(client, ending)()
        assert [type(future.exception()) for future in futures] == [error] * 2


def test_calls_outlive_a_restart_of_the_leader(nestor, gate, wait_until):
    with connect(nestor.start("--emulate", "--nodes", 2, "--cores", 1)) as client:
        epoch = client.info()["epoch"]
        with Executor(client, retries=0) as pool:
            futures = [pool.submit(subprocess.call, gate.command) for _ in range(4)]
            wait_until(futures[1].running)
            os.kill(client.info()["pid"], signal.SIGKILL)
            wait_until(lambda: client.info()["epoch"] > epoch)
            gate.open()
        assert [future.result() for future in futures] == [0] * 4


def test_an_elastic_child_grows_for_its_workers(client, tmp_path):
    (tmp_path / "meet.py").write_text("""if True:
    from nestor.api import Executor, connect
    with Executor() as pool:
        list(pool.map(lambda n: connect().kvs.fence("all", 3, party=str(n)), range(3)))
    """)
    child = client.batch([sys.executable, "meet.py"], elastic="1:3")
    assert child.wait(timeout=120).state == "completed", child.stderr()


def listening_ports():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}


def test_only_workers_get_in_and_only_where_the_instance_listens(client, nestor):
    before = listening_ports()
    with Executor(client):
        assert listening_ports() == before
    uri = nestor.start("--emulate", "--nodes", 2, "--state-dir", "listening")
    with connect(uri) as other, Executor(other) as pool, zmq.Context() as context:
        ((host, port),) = listening_ports() - before
        assert host == "127.0.0.1"
        (briefing,) = (nestor.cwd / "listening" / "executors").iterdir()
        assert briefing.stat().st_mode & 0o077 == 0
        with context.socket(zmq.DEALER) as stranger:
            stranger.curve_serverkey = pool._runner._engine._port.contact.client_public
            stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
            with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
                stranger.connect(f"tcp://{host}:{port}")
                assert refusals.poll(60_000)
        assert pool.submit(time.time).result() > 0
    assert not briefing.exists()


def test_a_client_on_the_login_node_uses_every_node_of_an_allocation(tmp_path):
    (tmp_path / "program.py").write_text("""if True:
    import json, socket
    from nestor.api import Executor, connect

    def meet(n):
        connect().kvs.fence("all", 3, party=str(n))
        return socket.gethostname()

    with connect("state") as client:
        with Executor(client) as pool:
            print(json.dumps(sorted(pool.map(meet, range(3)))))
        client.stop()
    """)
    result = run_on_cluster(
        """
        sbatch -Q -N3 --wrap 'nestor start --state-dir state -- sh -c "touch up; sleep 600"'
        until [ -e up ]; do sleep 0.1; done
        python program.py
        """,
        tmp_path,
        cpus=1,
    )
    assert json.loads(result.stdout) == ["node1", "node2", "node3"]
