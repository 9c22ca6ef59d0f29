import contextlib
import json
import random

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import compress, expand, match_hosts
from support.data import data_file


def test_flux_vectors():
    vectors = json.loads(data_file("vectors/hostlist.json").read_text())
    for case in vectors["expand"]:
        assert expand(case["input"]) == case["expected"]
    for case in vectors["reencode"]:
        assert compress(expand(case["input"])) == case["expected"]
    for text in vectors["invalid"]:
        with pytest.raises(RefusedError):
            expand(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("r2-[09-10]", "r2-09 r2-10"),
        ("a,b[001,003],c", "a b001 b003 c"),
        ("x[1-2]y[3-4]", "x1y3 x1y4 x2y3 x2y4"),
        ("n[9-10,011]", "n9 n10 n011"),
        ("a, b[1, 2]\nc", "a b1 b2 c"),
    ],
)
def test_expand(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    "text", ["n[1-999999999999]", "a[1-9999]b[1-9999]", "n[1-999999]," * 2, "n[2-1]", "[" * 99_999]
)
def test_huge_or_backward_lists_are_refused(text):
    with pytest.raises(RefusedError, match="bad hostlist"):
        expand(text)


@pytest.mark.parametrize("text", ["n[", "n[1,3", "n[[1,3]", "n]", "a[1]b[2"])
def test_a_bracket_needs_its_partner(text):
    with pytest.raises(RefusedError, match="has no partner"):
        expand(text)


def test_any_names_survive_compression():
    rng = random.Random(1)
    for _ in range(1000):
        names = [
            rng.choice(["n", "n", "r1-"]) + "".join(rng.choices("0019", k=rng.randint(0, 3)))
            for _ in range(rng.randint(0, 8))
        ]
        assert expand(compress(names)) == names


def test_any_text_gives_names_or_a_refusal():
    rng = random.Random(1)
    for _ in range(3000):
        with contextlib.suppress(RefusedError):
            names = expand("".join(rng.choices("n[]-,019 \n²", k=rng.randint(0, 9))))
            assert expand(compress(names)) == names


def test_short_and_full_names_match_unless_that_is_ambiguous():
    known = ["a.hsn.example.org", "B", "c.east", "c.west", "10.0.0.1"]
    matches = match_hosts(["a", "b.example.org", "c", "c.east", "10.0.0.2", "d"], known)
    assert matches == {"a": "a.hsn.example.org", "b.example.org": "B", "c.east": "c.east"}
