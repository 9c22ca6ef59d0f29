"""A state directory with damaged files is read, or refused with the name of what is damaged."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nestor.api import NestorError, StorageError, connect
from nestor.broker.overlay.keys import ensure_keys, read_keys
from nestor.broker.supervisor.state_setup import settle_settings
from nestor.protocol.settings import Settings, pack_settings
from nestor.protocol.wire import pack
from nestor.storage.owner import Owner, read_record
from nestor.storage.state_dir import Endpoint, StateDir
from support.fuzz import EFFORT, damaged

STORED = Path(__file__).parents[1] / "compatibility" / "states" / "format-1" / "stopped"
PAGE_BYTES = 4096


@pytest.fixture
def state_dir(tmp_path):
    return StateDir(shutil.copytree(STORED, tmp_path / "state"))


def read_everything(state_dir):
    with connect(state_dir.path) as client:
        jobs = client.status(all=True, expand=True)
        output = [piece for job in ("1", "7", "14") for piece in client.logs(job)]
        return jobs, output, list(client.events()), client.kvs.items(), client.counts()


@pytest.mark.parametrize("name", ["owner/1", "settings", "endpoint", "keys"])
def test_small_files(state_dir, name):
    sample, read = {
        "owner/1": (pack(Owner("node1", 99, "/run/socket", 25.0)), read_record),
        "settings": (
            pack_settings(Settings("/s", machine="m", resources=(("a", 1),), lease_seconds=2.0)),
            lambda state_dir: settle_settings(state_dir, Settings("/s", resume=True)),
        ),
        "endpoint": (pack(Endpoint("1", "tcp://a:1", b"k", b"k")), StateDir.read_endpoint),
        "keys": (pack(ensure_keys(state_dir)), read_keys),
    }[name]
    for data in damaged(sample, 300):
        (path := state_dir.path / name).write_bytes(data)
        try:
            read(state_dir)
        except StorageError as error:
            assert str(path) in str(error)


def test_pages_of_the_database(state_dir):
    rng, whole = random.Random(EFFORT), state_dir.database.read_bytes()
    for _ in range(60 * EFFORT):
        start = rng.randrange(0, len(whole), PAGE_BYTES)
        page = rng.choice([bytes(PAGE_BYTES), rng.randbytes(PAGE_BYTES), None])
        rest = page + whole[start + PAGE_BYTES :] if page else b""
        state_dir.database.write_bytes(data := whole[:start] + rest)
        try:
            read_everything(state_dir)
        except NestorError as error:
            assert "state.db is damaged" in str(error)
        assert state_dir.database.read_bytes() == data


def test_an_empty_database_is_not_taken_for_a_new_one(nestor, state_dir):
    state_dir.database.write_bytes(b"")
    for words in "resume state", "start --state-dir state true", "--uri state status":
        assert "state.db is damaged" in nestor.refusal(*words.split())
    assert state_dir.database.read_bytes() == b""


def test_a_damaged_spec_is_never_taken_for_another(state_dir, monkeypatch):
    monkeypatch.setattr("nestor.storage.jobs.records._specs", {})  # which other tests have filled
    with closing(sqlite3.connect(state_dir.database, isolation_level=None)) as database:
        query = "SELECT digest, data FROM blobs JOIN jobs ON spec = digest WHERE id = 14"
        digest, spec = database.execute(query).fetchone()
    for data in set(damaged(spec, 20)) - {spec}:
        with closing(sqlite3.connect(state_dir.database, isolation_level=None)) as database:
            database.execute("UPDATE blobs SET data = ? WHERE digest = ?", (data, digest))
        with pytest.raises(StorageError, match="damaged"):
            read_everything(state_dir)


def test_damaged_output_is_announced_and_never_passed_off(state_dir):
    (segment,) = state_dir.output.iterdir()
    whole = read_everything(state_dir)[1]
    for data in damaged(segment.read_bytes(), 40):
        segment.write_bytes(data)
        output = read_everything(state_dir)[1]
        pieces = [piece for piece in output if piece.stream != "notice"]
        assert {piece.data for piece in pieces} <= {piece.data for piece in whole}
        assert len(output) == len(whole) or len(pieces) < len(output)
