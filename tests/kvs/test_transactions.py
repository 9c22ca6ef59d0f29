"""Commits, history and fences, on a database alone."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nestor.api import CompactedError, ConflictError, RefusedError, Transaction
from nestor.kvs import fences, keyspace, transactions
from nestor.kvs.keys import Arrival, end_of
from nestor.kvs.transactions import Writer
from nestor.protocol import limits
from nestor.protocol.wire import pack, unpack
from nestor.storage.schema import SCHEMA


def new_database():
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.executescript(SCHEMA)
    return database


@pytest.fixture
def database():
    with closing(new_database()) as database:
        yield database


def commit(database, transaction):
    writer = Writer(database)
    outcome = writer.transact(transaction.steps)
    writer.save()
    return outcome


def contents(database):
    return {key: unpack(value) for key, _, value in keyspace.items(database, "")["items"]}


def history(database, directory="", after=0):
    found, cursor = [], end_of(after)
    while (page := keyspace.changes(database, directory, cursor))["changes"]:
        found, cursor = found + page["changes"], page["cursor"]
    return found


def take(model, verb, key, number):
    """What a step does to a plain dict. Raises if it is refused."""
    if verb == "put":
        model[key] = number
    elif verb == "increment":
        model[key] = model.get(key, 0) + number
    elif verb == "append":
        model[key] = (*model.get(key, ()), number)
    elif verb == "expect":
        assert model.get(key) == number
    else:
        for each in [k for k in model if k == key or (number and k.startswith(f"{key}."))]:
            del model[each]


VERBS = st.sampled_from(["put", "increment", "append", "expect", "delete"])
STEPS = st.tuples(VERBS, st.sampled_from(["a", "a.b", "a.b.c", "a-b", "ab"]), st.integers(0, 2))


@settings(deadline=None, max_examples=60)
@given(st.lists(st.lists(st.lists(STEPS, max_size=4), max_size=4), max_size=5))
def test_transactions_act_like_a_dict_and_the_history_replays_them(groups):
    model = {}
    with closing(new_database()) as database:
        for group in groups:
            writer = Writer(database)
            for steps in group:
                transaction, changed = Transaction(), dict(model)
                for verb, key, number in steps:
                    getattr(transaction, verb)(key, number)
                try:
                    for step in steps:
                        take(changed, *step)
                except (TypeError, AssertionError):
                    with pytest.raises(RefusedError):
                        writer.transact(transaction.steps)
                else:
                    writer.transact(transaction.steps)
                    model = changed
            writer.save()
            assert contents(database) == model
        replayed = {key: value for _, key, value in history(database)}
        assert {key: unpack(value) for key, value in replayed.items() if value} == model


def test_a_version_is_expected_of_the_key_and_zero_means_absent(database):
    assert commit(database, Transaction().expect_version("a", 0).put("a", 1))[0] == 1
    commit(database, Transaction().put("other", 1))
    with pytest.raises(ConflictError, match="exists already"):
        commit(database, Transaction().put("b", 1).expect_version("a", 0))
    assert commit(database, Transaction().expect_version("a", 1).put("a", 2))[0] == 3
    assert commit(database, Transaction().delete("missing")) == (3, [0])
    assert contents(database) == {"a": 2, "other": 1}


@pytest.mark.parametrize("length", [0, 15, 16, 2**16])
def test_appending_reads_every_form_of_list(database, length):
    transaction = Transaction().put("a", [0] * length).append("a", "x").append("a", [1])
    assert commit(database, transaction)[1] == [None, length + 1, length + 2]
    assert contents(database)["a"] == (*[0] * length, "x", (1,))


def test_a_sum_or_a_list_cannot_outgrow_its_limit(database, monkeypatch):
    with pytest.raises(RefusedError, match="64 bits"):
        commit(database, Transaction().put("a", 2**64 - 1).increment("a"))
    monkeypatch.setattr(limits, "VALUE_BYTES", 100)
    with pytest.raises(RefusedError, match="over the limit"):
        commit(database, Transaction().append("a", bytes(60)).append("a", bytes(60)))


def test_a_listing_tells_directories_from_keys_that_only_begin_alike(database, monkeypatch):
    transaction = Transaction()
    for key in ["a", "a.x", "a.y.1", "a.y.2", "a b", "a-b.c", "a0", "é.z"]:
        transaction.put(key, 1)
    commit(database, transaction)
    arrive(database, "p", count=1)
    assert keyspace.names(database, "")["names"] == ["a", "a b", "a-b.", "a.", "a0", "é."]
    assert [key for _, key, _ in history(database, "a")] == ["a", "a.x", "a.y.1", "a.y.2"]
    monkeypatch.setattr(keyspace, "_NAMES_A_PAGE", 1)
    first = keyspace.names(database, "a")
    assert first["names"] + keyspace.names(database, "a", first["next"])["names"] == ["a.x", "a.y."]


def test_old_history_is_compacted_and_its_space_reused(database, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 100_000)
    monkeypatch.setattr(transactions, "_COMPACT_EVERY_BYTES", 10_000)
    for _ in range(500):
        commit(database, Transaction().put("a", bytes(5000)).put("b", bytes(5000)))
    (size_bytes,) = database.execute(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    ).fetchone()
    assert size_bytes < 400_000
    for after in range(480, 501):
        try:
            assert len(history(database, after=after)) == 2 * (500 - after)
        except CompactedError:
            assert after < 492
    with pytest.raises(CompactedError, match="compacted"):
        history(database, after=480)
    commit(database, Transaction().put("a", bytes(200_000)))
    assert keyspace.version(database) == 501


def arrive(database, party, *, count=2, task="", attempt="1", ticket=None, **writes):
    ticket = ticket or database.execute("SELECT randomblob(12)").fetchone()[0]
    staged = tuple((key, pack(value)) for key, value in writes.items())
    writer = Writer(database)
    version = fences.arrive(writer, "f", count, Arrival(ticket, party, task, attempt, staged))
    writer.save()
    return version


def test_a_fence_commits_the_writes_of_each_partys_last_attempt_together(database):
    assert arrive(database, "p", ticket=b"first", a=1, stale=1) is None
    assert arrive(database, "p", attempt="2", a=2) is None
    assert arrive(database, "p", ticket=b"first", a=1, stale=1) is None
    assert contents(database) == {}
    assert arrive(database, "q", b=3) == 1
    assert history(database) == [(1, "a", pack(2)), (1, "b", pack(3))]
    assert arrive(database, "p", ticket=b"first") == 1


def test_a_name_serves_round_after_round_and_a_rerun_passes_its_old_rounds(database):
    for version in (1, 2):
        assert (arrive(database, "p"), arrive(database, "q")) == (None, version)
    assert [arrive(database, "p", attempt="2", a=n) for n in range(3)] == [1, 2, None]
    assert arrive(database, "q") == 3
    assert contents(database) == {"a": 2}


def test_another_job_with_the_same_party_names_is_no_rerun(database):
    assert [arrive(database, party, task="1:0") for party in "pq"] == [None, 1]
    assert [arrive(database, "p", task=task, a=task) for task in ("2:0", "3:0")] == [None, None]
    assert arrive(database, "q", task="2:0") == 2
    assert contents(database) == {"a": "3:0"}


def test_a_party_that_gave_up_still_counts_and_returns_to_its_round(database):
    arrive(database, "p", ticket=b"p")
    assert fences.give_up(database, b"p") == (None, 1)
    assert [arrive(database, party) for party in "qpp"] == [1, 1, None]


def test_a_nameless_party_that_gave_up_is_withdrawn(database):
    arrive(database, None, count=5, ticket=b"gone", a=1)
    fences.give_up(database, b"gone")
    assert (arrive(database, None, ticket=b"late"), arrive(database, None)) == (None, 1)
    assert fences.give_up(database, b"late") == (1, 2)
    assert contents(database) == {}


def test_parties_must_agree_on_the_count(database):
    arrive(database, "p")
    with pytest.raises(RefusedError, match="is for 2 parties, not 3"):
        arrive(database, "q", count=3)
    assert arrive(database, "q") == 1


def test_the_writes_of_a_round_share_the_limit_of_a_commit(database, monkeypatch):
    monkeypatch.setattr(limits, "TRANSACTION_BYTES", 100)
    for attempt in "123":
        arrive(database, "p", attempt=attempt, a=bytes(60))
    with pytest.raises(RefusedError, match="over the limit"):
        arrive(database, "q", b=bytes(60))
    assert arrive(database, "q", b=bytes(20)) == 1


def test_old_arrivals_are_forgotten(database, monkeypatch):
    monkeypatch.setattr(limits, "FENCE_ARRIVALS", 6)
    for version in range(1, 20):
        assert (arrive(database, "p"), arrive(database, "q")) == (None, version)
    assert database.execute("SELECT count(*) FROM arrivals").fetchone()[0] <= 8
