"""Fixtures for all tests."""

import functools
import os
import signal
import sys
import uuid
from contextlib import closing, contextmanager

import pytest

from nestor.api import connect
from nestor.protocol.environment import is_step_variable

pytest.register_assert_rewrite("support")

from support import leaks, waiting  # noqa: E402
from support.command import Nestor  # noqa: E402
from support.data import DATA  # noqa: E402
from support.simulation.cluster import Cluster  # noqa: E402

# A shell's background job ignores these, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

_OUTER_PREFIXES = ("NESTOR_", "CUDA_VISIBLE_", "ROCR_VISIBLE_", "HIP_VISIBLE_", "FORCE_COLOR")


def pytest_report_header():
    absence = "" if DATA.is_dir() else " is absent, so the tests that read it are skipped"
    return f"public data: {DATA}{absence}"


@pytest.fixture(autouse=True)
def no_leaked_process():
    with _isolated():
        yield


@contextmanager
def _isolated():
    """Hides any enclosing instance or allocation from the test, and fails it if it leaks."""
    mark = uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            outer = name.startswith(_OUTER_PREFIXES) or is_step_variable(os.fsencode(name))
            if outer and not name.startswith("NESTOR_TEST_"):
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles Nestor
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        patch.setenv(leaks.MARK, mark)
        yield
    if leaked := leaks.kill_leaked(mark):
        pytest.fail("the test left processes behind:\n" + "\n".join(leaked), pytrace=False)


@pytest.fixture
def nestor(tmp_path):
    """The `nestor` command in an empty directory; `nestor.start()` gives it an instance."""
    command = Nestor(tmp_path)
    yield command
    command.close()


@pytest.fixture
def client(nestor, monkeypatch):
    """A client of a new instance of four cores. The `nestor` fixture finds the same instance."""
    monkeypatch.chdir(nestor.cwd)
    client = connect(nestor.start("--cores", 4, "--grace", "1s"))
    yield client
    client.close()


@pytest.fixture(scope="module")
def _shared_uris(tmp_path_factory):
    with _isolated(), closing(Nestor(tmp_path_factory.mktemp("shared"))) as nestor:
        mark = {leaks.MARK: os.environ[leaks.MARK]}  # the file's, and not the first test's
        yield functools.cache(lambda *options: nestor.start("--grace", "1s", *options, env=mark))


@pytest.fixture
def share(_shared_uris, tmp_path, monkeypatch):
    """Gives a client of an instance that serves all tests of a file that ask for the same options.

    It is for tests that look only at their own jobs, and harm none of the instance's processes.
    """
    monkeypatch.chdir(tmp_path)
    clients = []

    def connect_to(*options):
        clients.append(connect(uri := _shared_uris(*options)))
        monkeypatch.setenv("NESTOR_URI", uri)
        return clients[-1]

    yield connect_to
    for client in clients:
        with closing(client):
            client.cancel(all=True)
            if drained := list(client.info()["drained"]):
                client.undrain(drained)
            client.wait_all()


@pytest.fixture
def shared(share):
    """Like `client`, but of an instance that other tests of the file use too."""
    return share("--cores", 4)


@pytest.fixture
def simulated():
    """Makes instances in simulated time, which need no process; see support/simulation."""
    clusters = []

    def make(*arguments, **options):
        clusters.append(Cluster(*arguments, **options))
        return clusters[-1]

    yield make
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def gate(tmp_path):
    return waiting.Gate(tmp_path / "gate")


@pytest.fixture
def wait_until():
    return waiting.wait_until
