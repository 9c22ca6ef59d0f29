"""Items are passed on exactly. One that was hardly meant as it stands gets a warning."""

import pytest

from nestor.api import NestorWarning
from nestor.protocol.formats.tables import read_commands, read_lines, read_rows


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "items").write_text(text)
        return tmp_path / "items"

    return save


@pytest.mark.parametrize(
    ("read", "text", "warning", "expected"),
    [
        (read_lines, "a.txt \nb\n", "'a.txt ' keeps the space", [b"a.txt ", b"b"]),
        (read_lines, "a\xa0b\n", r"'a\\xa0b' has a space that", [b"a\xc2\xa0b"]),
        (read_rows, "a,b\n x,1\n", "' x' keeps the space", (["a", "b"], [[b" x", b"1"]])),
        (read_rows, "a;b\nx;1,5\n", "'1,5' is passed on with", (["a", "b"], [[b"x", b"1,5"]])),
        (read_rows, "a\nx\nTotal:\n", "'Total:' begins the last", (["a"], [[b"x"], [b"Total:"]])),
        (read_commands, "ls \\  \n-l\n", "line 1 does not go on", {1: b"ls \\ ", 2: b"-l"}),
        (read_commands, "ls\xa0-l\n", "not a plain one", {1: b"ls\xc2\xa0-l"}),
    ],
)
def test_a_doubtful_item_is_named_and_kept(saved, read, text, warning, expected):
    with pytest.warns(NestorWarning, match=warning) as caught:
        assert read(saved(text)) == expected
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_plain_items_get_no_warning(saved):
    assert read_commands(saved("ls -l \t\necho a\\\\\n")) == {1: b"ls -l", 2: b"echo a\\\\"}
    assert read_rows(saved('name, at\nsum, "1,2,3"\nü b, 2\n'))[1][1] == ["ü b".encode(), b"2"]
