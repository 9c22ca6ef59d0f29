"""The results that an executor of the first release cached are still found, and still load."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the keys hold Python 3.11's bytecode")
def test_nothing_is_computed_again(tmp_path):
    shutil.copytree(HERE / "cache", tmp_path / "cache")
    argv = [sys.executable, HERE / "cached_program.py"]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["9", "3", "bad", "True", "1", "7.0", "1"], result.stderr
    assert not (tmp_path / "computed").exists()
