import os
import sys

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.directives import script_options
from support.fuzz import assert_reads_or_refuses

SCRIPT = """#!/bin/sh
#SBATCH -N 9
#NESTOR -n 4 --name "run #1"  # it's a comment

##NESTOR --exclusive
#NESTOR: --env COLOUR=#fff
./simulate
#NESTOR -n 8
"""


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_options_above_the_first_command(tmp_path, newline, encoding):
    (tmp_path / "job.sh").write_text(SCRIPT, encoding, newline=newline)
    words = ["-n", "4", "--name", "run #1", "--env", "COLOUR=#fff"]
    assert script_options(tmp_path / "job.sh") == words


def test_what_is_no_script_has_no_options(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (sys.executable, tmp_path, tmp_path / "pipe", tmp_path / "missing", "a\0b"):
        assert script_options(path) == []


def test_an_open_quote_is_refused(tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#NESTOR --name 'big\n")
    with pytest.raises(RefusedError, match=r"job\.sh: line 2: no closing quotation"):
        script_options(tmp_path / "job.sh")


def test_damaged_scripts(tmp_path):
    assert_reads_or_refuses(script_options, tmp_path / "job.sh", SCRIPT)
