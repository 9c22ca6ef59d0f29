import subprocess
import sys
import textwrap

import pytest

from nestor.api import Executor, start


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """One for all of a file's tests, since starting it takes longer than most of them."""
    with start(cores=2, state_dir=tmp_path_factory.mktemp("pool") / "state") as client:
        pool = Executor(client, idle_timeout="1h")
        yield pool
        pool.__exit__(KeyboardInterrupt)  # whatever a failed test has left running


@pytest.fixture
def script(tmp_path):
    """Runs a program, so that its functions and classes really are those of `__main__`."""

    def run(text, *args, status=0, **options):
        (tmp_path / "program.py").write_text(textwrap.dedent(text))
        argv = [sys.executable, "program.py", *map(str, args)]
        result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, **options)
        assert result.returncode == status, result.stderr
        return result

    return run
