"""Fixtures for all tests."""

import os
import signal
import sys
import uuid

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
