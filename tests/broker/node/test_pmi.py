import os
import selectors
import socket
import subprocess
from contextlib import ExitStack

import pytest

from nestor.broker.node.mpi.pmi import Abort, Barrier, PmiServer, Reply
from support.cluster import build_allreduce
from support.fuzz import damaged

INIT = b"cmd=init pmi_version=1 pmi_subversion=1\n"
BARRIER = b"cmd=barrier_in\n"


def started(tasks_per_node, node_index=0):
    server = PmiServer("job", tasks_per_node, node_index)
    first = sum(tasks_per_node[:node_index])
    for rank in range(first, first + tasks_per_node[node_index]):
        server.receive(rank, INIT)
    return server


def get(server, rank, key):
    (reply,) = server.receive(rank, b"cmd=get kvsname=job key=%s\n" % key)
    return reply.data.removeprefix(b"cmd=get_result ").removesuffix(b"\n")


def test_a_barrier_carries_keys_to_other_nodes_once():
    left, right = started([2, 1], 0), started([2, 1], 1)
    left.receive(0, b"cmd=put kvsname=job key=card value=a b=c\n")
    assert left.receive(0, BARRIER) == []
    assert left.receive(1, BARRIER) == [Barrier({b"card": b"a b=c"})]
    assert get(right, 2, b"card").startswith(b"rc=-1")
    assert right.receive(2, BARRIER) == [Barrier({})]

    assert right.release({b"card": b"a b=c"}) == [Reply(2, b"cmd=barrier_out rc=0\n")]
    assert get(right, 2, b"card") == b"rc=0 value=a b=c"
    assert [reply.rank for reply in left.release({b"card": b"a b=c"})] == [0, 1]
    assert left.receive(0, BARRIER) + left.receive(1, BARRIER) == [Barrier({})]


@pytest.mark.parametrize(
    ("tasks_per_node", "mapping"), [([2, 2, 4, 4], b"(vector,(0,2,2),(2,2,4))"), ([1, 2] * 99, b"")]
)
def test_process_mapping(tasks_per_node, mapping):
    assert get(started(tasks_per_node), 0, b"PMI_process_mapping") == b"rc=0 value=" + mapping


def test_lines_may_be_cut_anywhere():
    data = INIT + b"cmd=get_universe_size\n"
    server = PmiServer("job", [3], 0)
    piecemeal = [effect for byte in data for effect in server.receive(0, bytes([byte]))]
    assert piecemeal == PmiServer("job", [3], 0).receive(0, data)
    assert piecemeal[-1] == Reply(0, b"cmd=universe_size rc=0 size=3\n")


def test_a_rank_is_unfinished_from_init_to_finalize():
    server = PmiServer("job", [1], 0)
    assert not server.unfinished(0)
    server.receive(0, INIT)
    assert server.unfinished(0)
    server.receive(0, b"cmd=finalize\n")
    assert not server.unfinished(0)


@pytest.mark.parametrize(
    ("data", "exit_code", "cause"),
    [
        (INIT + b"cmd=abort exitcode=3 message=out of range\n", 3, "out of range"),
        (INIT + b"cmd=abort exitcode=-1\n", 255, "MPI_Abort"),
        (BARRIER, 1, "before init"),
        (INIT + BARRIER + BARRIER, 1, "inside a barrier"),
        (INIT + b"x" * 5000, 1, "more than 4096 bytes"),
        (INIT + b"cmd=put key=a\n", 1, "unknown request"),
        (INIT + b"mcmd=spawn\nnprocs=1\n", 1, "MPI_Comm_spawn"),
        (b"cmd=init pmi_version=2 pmi_subversion=0\n", 1, "PMI-2"),
    ],
)
def test_aborts(data, exit_code, cause):
    server = PmiServer("job", [2], 0)
    abort = server.receive(1, data)[-1]
    assert (abort.rank, abort.exit_code) == (1, exit_code)
    assert cause in abort.message
    assert server.receive(1, INIT) == []


def test_a_rank_cannot_fill_the_broker_with_keys():
    server = started([1])
    replies = server.receive(0, b"".join(b"cmd=put key=%d value=x\n" % n for n in range(2000)))
    assert b"rc=0" in replies[0].data
    assert b"too_many_keys" in replies[-1].data


def test_garbage_ends_in_at_most_one_abort():
    sample = INIT + b"cmd=put kvsname=job key=k value=v\ncmd=get key=k\ncmd=abort exitcode=1\n"
    for data in damaged(sample, 1000):
        effects = PmiServer("job", [1], 0).receive(0, data)
        assert not any(isinstance(effect, Abort) for effect in effects[:-1])


@pytest.mark.parametrize("tasks_per_node", [[1], [3], [2, 1, 1]])
def test_mpich_runs_a_collective(tmp_path, tasks_per_node):
    program = build_allreduce(tmp_path)
    size = sum(tasks_per_node)
    servers = [PmiServer("job", tasks_per_node, node) for node in range(len(tasks_per_node))]
    server_of = [
        server for server, n in zip(servers, tasks_per_node, strict=True) for _ in range(n)
    ]
    with ExitStack() as stack:
        sockets, tasks = zip(
            *(spawn(stack, program, rank, size) for rank in range(size)), strict=True
        )
        serve(stack.enter_context(selectors.DefaultSelector()), sockets, servers, server_of)
        assert tasks[0].stdout.read().splitlines()[-1] == f"size={size} sum={sum(range(size))}"
        assert [task.wait() for task in tasks] == [0] * size
    assert not any(server.unfinished(rank) for rank, server in enumerate(server_of))


def spawn(stack, program, rank, size):
    ours, theirs = map(stack.enter_context, socket.socketpair())
    pmi = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
    environ = os.environ | pmi | {"UCX_TLS": "self,sm"}  # shared memory only, no network
    task = subprocess.Popen(
        program, env=environ, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE, text=True
    )
    stack.enter_context(task)
    stack.callback(task.kill)
    theirs.close()
    return ours, task


def serve(selector, sockets, servers, server_of):
    """Does what the brokers would, until every rank has closed its socket."""
    for rank, connection in enumerate(sockets):
        selector.register(connection, selectors.EVENT_READ, rank)
    barriers = []
    while selector.get_map():
        for key, _ in selector.select():
            if not (data := key.fileobj.recv(4096)):
                selector.unregister(key.fileobj)
            effects = server_of[key.data].receive(key.data, data)
            assert not any(isinstance(effect, Abort) for effect in effects), effects
            barriers += [effect for effect in effects if isinstance(effect, Barrier)]
            if len(barriers) == len(servers):
                puts = {key: value for barrier in barriers for key, value in barrier.puts.items()}
                effects += [reply for server in servers for reply in server.release(puts)]
                barriers.clear()
            for effect in effects:
                if isinstance(effect, Reply):
                    sockets[effect.rank].sendall(effect.data)
