import pytest

from nestor.protocol.formats.cells import text_cell


@pytest.mark.parametrize(
    "text",
    [
        *("-1.5", "007", "+3", "-1e-05", "  -1.5D+00", "-inf", "-.5%", "-1.5,2,-3", "-1\t-2"),
        *("-3.2 kcal/mol", "-", "+/-", "a=b", "", "two\nlines", "1\u00a0000", "\u0645\u200c\u06cc"),
    ],
)
def test_values_stay_exact(text):
    assert text_cell(text) == text


@pytest.mark.parametrize(
    "text",
    ["=1+1", " =A1", "\t=A1", "\n@SUM(A1)", "-1-2", "+cmd|'x'!A0", "-1 +f(2)", "-1,=A1", "-O3"],
)
def test_formulas_become_text(text):
    assert text_cell(text) == f"'{text}"


def test_control_characters_become_escapes():
    text = "\0\x1b]0;x\a\r\x7f\x9b\u202e\udcff\ud800"
    assert text_cell(text) == r"\x00\x1b]0;x\x07\r\x7f\x9b\u202e\xff\ud800"


def test_words_that_are_numbers_too_are_not_tried_both_ways():
    assert text_cell(line := "-1" + " nan" * 200) == line
    assert text_cell(f"{line} (diverged)").startswith("'-1 nan")
