"""When a follower waits for a leader, and when it gives up."""

import pytest

from nestor.broker.overlay import discovery
from nestor.protocol.errors import NoInstanceError, StoppedError
from nestor.protocol.settings import Settings
from nestor.storage import owner
from nestor.storage.state_dir import Endpoint, StateDir


@pytest.fixture
def state_dir(tmp_path):
    state_dir = StateDir(tmp_path)
    state_dir.owners.mkdir()
    assert owner.succeed(state_dir, owner.read_record(state_dir), owner.Owner("host", 1, "", 25.0))
    return state_dir


@pytest.fixture
def finder(state_dir):
    return discovery.LeaderFinder(Settings(str(state_dir.path), generation="ours"))


def announce(state_dir, generation):
    state_dir.write_endpoint(Endpoint(generation, f"tcp://{generation}", b"", b""))


def test_only_a_leader_of_its_own_generation_is_followed(state_dir, finder):
    assert finder.address() is None
    announce(state_dir, "earlier")
    assert finder.address() is None
    announce(state_dir, "ours")
    assert finder.address() == "tcp://ours"
    announce(state_dir, "later")
    with pytest.raises(StoppedError):
        finder.address()


def test_an_instance_that_has_ended_is_left(state_dir, finder):
    announce(state_dir, "ours")
    owner.give_up(state_dir, 1)
    with pytest.raises(StoppedError):
        finder.address()


def test_a_record_that_nobody_renews_is_left(state_dir, finder, monkeypatch):
    announce(state_dir, "ours")
    assert finder.address()
    later = discovery.time.monotonic() + 3600
    monkeypatch.setattr(discovery.time, "monotonic", lambda: later)
    with pytest.raises(NoInstanceError, match="no leader"):
        finder.address()


def test_a_long_session_uses_up_no_patience_with_the_file_system(state_dir, finder, monkeypatch):
    announce(state_dir, "ours")
    assert finder.address()
    later = discovery.time.monotonic() + 3600
    monkeypatch.setattr(discovery.time, "monotonic", lambda: later)
    finder.note_sign_of_life()
    state_dir.endpoint.unlink()
    state_dir.endpoint.mkdir()  # so that reading it fails, as a stale handle does on NFS
    assert finder.address() is None
