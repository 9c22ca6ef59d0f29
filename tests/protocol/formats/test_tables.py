import subprocess
import sys

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.tables import read_lines, read_rows
from nestor.protocol.notices import NestorWarning
from support.fuzz import assert_reads_or_refuses


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "items.csv").write_bytes(content)
        return tmp_path / "items.csv"

    return save


@pytest.mark.parametrize(
    "content", [b"a\nb\n", b"a\nb", b"a\r\nb\r\n", b"a\rb\r", b"\xef\xbb\xbfa\n\n \nb\n\n"]
)
def test_lines_however_they_are_saved(saved, content):
    assert read_lines(saved(content)) == [b"a", b"b"]


def test_lines_are_exact(saved):
    items = [b" two  words ", b"'$(date)\"", b"caf\xe9\x0c\x85", b"# no comment"]
    with pytest.warns(NestorWarning) as caught:
        assert read_lines(saved(b"\n".join(items))) == items
    assert any("every line is run" in str(each.message) for each in caught)


def test_lines_from_standard_input():
    code = "from nestor.protocol.formats.tables import read_lines; print(read_lines('-'))"
    assert subprocess.check_output([sys.executable, "-c", code], input=b"a\n") == b"[b'a']\n"


@pytest.mark.parametrize(
    "content",
    [
        b'x,y\n"1,5",a\n2,b\n',
        b"\xef\xbb\xbfx;y\r\n1,5;a\r\n2;b",
        b"x\ty\r1,5\ta\r2\tb\r",
        b"sep=|\r\nx|y\r\n1,5|a\r\n2|b\r\n",
        b'\n\n"x", "y"\n\n"1,5", a\n2, b\n',
        b";;;\n;x;y;\n;1,5;a;\n;;;\n;2;b\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*is passed on with its comma")
def test_rows_however_they_are_saved(saved, content):
    assert read_rows(saved(content)) == (["x", "y"], [[b"1,5", b"a"], [b"2", b"b"]])


@pytest.mark.filterwarnings("ignore:.*keeps the space")
def test_cells_are_exact(saved):
    content = 'größe,"b;c"\n'.encode() + b'" a\r\n""b""", \xe9;\x85\n007,\n'
    rows = [[b' a\r\n"b"', b" \xe9;\x85"], [b"007", b""]]
    assert read_rows(saved(content)) == (["größe", "b;c"], rows)


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_lines, b"\n\n", "is empty"),
        (read_lines, b"a\nb\0", "line 2 has a NUL"),
        (read_rows, "x,y\n1,2".encode("utf-16"), "save it as UTF-8"),
        (read_rows, b"x,y\n", "no rows"),
        (read_rows, b"x,x\n1,2", "two columns are called 'x'"),
        (read_rows, b"x,y\n1,2\n\n3", "line 4 has 1 values"),
        (read_rows, b"x,y\n1,5,2", "line 2 has 3 values"),
        (read_rows, b"My sweep,\nx,y\n1,2", "column 2, which has no name"),
        (read_rows, b'x,y\n1,"2\n3,4\n', "line 2: .*close each quote"),
    ],
)
def test_refusals(saved, read, content, cause):
    with pytest.raises(RefusedError, match=f"items.csv: .*{cause}"):
        read(saved(content))


@pytest.mark.parametrize("read", [read_lines, read_rows])
def test_damaged_files(tmp_path, read):
    assert_reads_or_refuses(read, tmp_path / "items.csv", 'sep=,\nx,y,\n"1,5",a\n2,"b ""c"""\n')
