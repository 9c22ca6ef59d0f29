import pytest

from nestor.protocol.placeholders import Field, element_values, fields, fill

VALUES = element_values(7, ["alpha", "file", "a:b"], [b"0.5", b"it's {index}", b"odd"])


@pytest.mark.parametrize(
    ("word", "filled"),
    [
        ("in_{index}.dat", "in_7.dat"),
        ("{index:03d}-{index:03}-{index:>3d}-{index:x}", "007-007-  7-7"),
        ("{alpha:.2f} {alpha:.1e} {alpha:g} {alpha:>4s}", "0.50 5.0e-01 0.5  0.5"),
        ("{file}", "it's {index}"),
        ("cat {file:q}", """cat 'it'"'"'s {index}'"""),
        ("{a:b}", "odd"),
        ("{{index}} {{{index}}} {{index:03d}}", "{index} {7} {index:03d}"),
        ('{"a":{"b":{index}}}', '{"a":{"b":7}}'),
    ],
)
def test_a_placeholder_is_filled(word, filled):
    assert fill(word.encode(), VALUES).decode() == filled


@pytest.mark.parametrize(
    "word",
    [
        "${alpha} ${index:03d} ${file:-x} ${file%.*}",
        "{print $1}",
        "{}",
        "{{unknown}} {unknown}",
        "{index: .n, alpha:value}",
        "{index:1}",
        "a{1,2}",
        "{index",
    ],
)
def test_other_braces_stay(word):
    assert fill(word.encode(), VALUES).decode() == word
    assert not list(fields(word.encode(), VALUES))


def test_the_fields_of_a_word_are_those_that_are_filled():
    found = fields(b"{index:03d}/{{alpha}}/${file}/{item}", VALUES)
    assert list(found) == [Field(b"index", b"03d"), Field(b"item")]


def test_the_item_is_the_index_the_line_or_the_row():
    assert element_values(3, [], [])[b"item"] == b"3"
    assert element_values(3, [], [b"line"])[b"item"] == b"line"
    assert element_values(3, ["a", "b"], [b"1", b"2"])[b"item"] == b"1,2"
