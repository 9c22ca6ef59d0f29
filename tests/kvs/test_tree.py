"""The store of an instance whose brokers form a tree, with clients on each."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nestor.api import ConflictError, RefusedError, Transaction, connect
from support.nodes import follower

ACCOUNTS = ("bank.a", "bank.b", "bank.c")


@pytest.fixture
def brokers(nestor):
    """Makes a client of each broker, the leader's first."""
    with ExitStack() as stack:

        def start(nodes, fan_out):
            uri = nestor.start("--emulate", "--nodes", nodes, "--fan-out", fan_out, "--cores", 1)
            root = stack.enter_context(connect(uri))
            job = root.submit(["sh", "-c", "echo $NESTOR_NODE $NESTOR_URI"], nodes=nodes)
            job.wait()
            uris = [line.split()[1] for line in sorted(job.stdout().decode().splitlines())]
            assert len(set(uris)) == nodes
            return [stack.enter_context(connect(uri)) for uri in uris]

        yield start


class Actor:
    """Acts at random, and checks each answer against what its broker's clients have seen."""

    def __init__(self, name, kvs, seen):
        self.name, self.kvs, self.seen = name, kvs, seen
        self.random = random.Random(name)
        self.sums, self.appended, self.puts = [], [], {}

    def run(self, stop):
        while not stop.is_set():
            self.random.choice([self.increment, self.read, self.append, self.put, self.transfer])()

    def increment(self):
        self.sums.append(self.kvs.increment("counter"))
        self.seen.append(self.sums[-1])

    def read(self):
        least = max(self.seen)
        self.seen.append(found := self.kvs.get("counter", 0))
        assert found >= least
        assert sum(self.kvs.items("bank").values()) == 0

    def append(self):
        self.appended.append([self.name, len(self.appended)])
        self.kvs.append("log", self.appended[-1])

    def put(self):
        key = f"own.{self.name}.{self.random.randrange(3)}"
        assert self.kvs.get(key, None) == self.puts.get(key)
        self.puts[key] = self.random.randbytes(self.random.choice([8, 4000]))
        self.kvs.put(key, self.puts[key])
        assert self.kvs.get(key) == self.puts[key]

    def transfer(self):
        transaction = Transaction()
        for key, amount in zip(self.random.sample(ACCOUNTS, 2), (1, -1), strict=True):
            value, version = self.kvs.entry(key)
            transaction.expect_version(key, version).put(key, (value or 0) + amount)
        try:
            self.kvs.commit(transaction)
        except ConflictError:
            return


def test_concurrent_clients_agree_with_the_model_while_leaders_are_killed(brokers, wait_until):
    clients, stop = brokers(nodes=4, fan_out=2), threading.Event()
    root, seen = clients[0], [[0] for _ in clients]
    actors = [Actor(f"{n}{half}", clients[n].kvs, seen[n]) for n in range(4) for half in "ab"]
    watched = []

    def watch():
        for change in clients[3].kvs.watch("counter", after=0):
            if change.deleted:
                return
            watched.append(change.value)

    def fence(party):
        kvs, turn = clients[party].kvs, 0
        while True:
            kvs.fence("f", 2, {f"turn.{turn}.{party}": stop.is_set()}, party=party)
            if kvs.get(f"turn.{turn}.2") | kvs.get(f"turn.{turn}.3"):
                return turn
            turn += 1

    with ThreadPoolExecutor(len(actors) + 3) as pool:
        watcher, parties = pool.submit(watch), [pool.submit(fence, party) for party in (2, 3)]
        running = [pool.submit(actor.run, stop) for actor in actors]
        try:
            for kills_left in (3, 2, 1, 0):
                goals = [(actor, len(actor.sums) + 3) for actor in actors]
                wait_until(
                    lambda goals=goals: (
                        all(len(actor.sums) >= goal for actor, goal in goals)
                        or any(future.done() for future in running)
                    )
                )
                if kills_left:
                    os.kill(root.info()["pid"], signal.SIGKILL)
            stop.set()
            for future in running:
                future.result(60)
            assert parties[0].result(60) == parties[1].result(60)
            total, final = root.kvs.get("counter"), root.kvs.items()
            root.kvs.delete("counter")
            watcher.result(60)
            assert root.info()["epoch"] == 4
        finally:
            stop.set()
            root.stop()

    assert sorted(n for actor in actors for n in actor.sums) == watched == [*range(1, total + 1)]
    for actor in actors:
        assert [item for item in final["log"] if item[0] == actor.name] == actor.appended
        assert actor.puts.items() <= final.items()


def test_reads_are_cached_and_never_older_than_what_the_leader_has_said(brokers, wait_until):
    root, upper, lower = brokers(nodes=3, fan_out=1)
    for turn in range(30):
        root.kvs.put_many({"small": turn, "large": [turn] * 2000})
        for client in (lower, upper):
            client.wait_all()
            assert (client.kvs.get("small"), client.kvs.get("large")[0]) == (turn, turn)
    before = root.kvs.stats()["requests"]
    assert {client.kvs.get("large")[0] for client in (lower, upper) * 100} == {29}
    assert root.kvs.stats()["requests"] - before < 10
    root.kvs.delete("small")
    wait_until(lambda: lower.kvs.get("small", None) is None)
    with pytest.raises(RefusedError, match="printable"):
        lower.kvs.fence("f", 1, party="\n")


def test_a_job_sees_what_it_depends_on_through_a_warm_cache(brokers):
    clients = brokers(nodes=3, fan_out=1)
    assert [client.kvs.get("result", None) for client in clients] == [None] * 3
    writer = clients[0].submit(["nestor", "kvs", "put", "result", "done"])
    reader = clients[0].submit(["nestor", "kvs", "get", "result"], nodes=3, dependency=writer)
    reader.wait()
    assert reader.stdout() == b"done\n" * 3


def test_many_parties_cost_the_leader_few_requests_and_outlive_a_broker(brokers):
    clients, parties = brokers(nodes=4, fan_out=1), 90

    def take_part(party):
        kvs = clients[1 + party % 3].kvs
        kvs.fence("f", parties, {f"d.{party}": party}, timeout=60)
        return sum(kvs.get(f"d.{other}") for other in range(0, parties, 10))

    with ThreadPoolExecutor(parties) as pool:
        assert set(pool.map(take_part, range(parties))) == {360}
        assert clients[0].kvs.stats()["requests"] < parties / 2
        waiting = [pool.submit(client.kvs.wait, "last", 60) for client in clients]
        follower("node2").kill()
        clients[0].kvs.put("last", 1)
        assert [future.result() for future in waiting] == [1] * 4
