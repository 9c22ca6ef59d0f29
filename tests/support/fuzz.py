"""Seeded damage to valid input, to show that a reader either reads or refuses.

NESTOR_TEST_FUZZ=N makes each run N times as long, and gives it other seeds.
"""

import math
import os
import random
import warnings

from nestor.protocol.errors import RefusedError
from nestor.protocol.notices import NestorWarning

EFFORT = int(os.environ.get("NESTOR_TEST_FUZZ", 1))

INTEGERS = [0, 1, 1, 2, 2, 3, 7, -1, 255, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.0, 1e-9, 0.01, 0.5, 1.0, -1.0, 1e18, 1e308, math.inf, -math.inf, math.nan]
TEXTS = [
    "",
    " ",
    "a",
    "a.b",
    "1",
    "-1",
    "*",
    "[",
    ".",
    "..",
    "a\nb",
    "\0",
    "²",
    "\udcff",
    "x" * 5000,
]
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t \"'\\[]{}<>=,;:#-.&*!0"),
    *(b"-1", b"1e999", b"9" * 30, b"[1-999999999999]", b"true", b"[]", b"!!int ", "²".encode()),
]


def damaged(sample, count):
    rng = random.Random(count * EFFORT)
    for _ in range(count * EFFORT):
        data = bytearray(sample)
        for _ in range(rng.randint(1, 3)):
            start, source = rng.randrange(len(data) + 1), rng.randrange(len(sample))
            patch = rng.choice([b"", rng.choice(SPLINTERS), sample[source : source + 20]])
            data[start : start + rng.choice([0, 1, 1, 4, 20])] = patch
        yield bytes(data)


def assert_reads_or_refuses(read, path, sample, count=300):
    """Each damaged copy of the sample gives a value, or one line that names the file."""
    for data in damaged(sample.encode(), count):
        path.write_bytes(data)
        try:
            with warnings.catch_warnings(action="ignore", category=NestorWarning):
                read(path)
        except RefusedError as error:
            assert path.name in str(error) and "\n" not in str(error), data


def odd_value(rng, depth=0):
    """Anything that a message or a document can hold, mostly from the edges of its kind."""
    if depth < 3 and rng.random() < 0.25:
        parts = [odd_value(rng, depth + 1) for _ in range(rng.randrange(4))]
        return parts if rng.random() < 0.6 else {rng.choice(TEXTS): part for part in parts}
    return rng.choice(rng.choice([INTEGERS, FLOATS, TEXTS, [None, True, False]]))


def altered(document, rng):
    """A copy of a nested value with one part replaced, dropped or repeated."""
    if not (isinstance(document, dict | list) and document) or rng.random() < 0.05:
        return odd_value(rng)
    copy = document.copy()
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if (chance := rng.random()) < 0.05:
        del copy[place]
    elif chance < 0.1 and isinstance(copy, list):
        copy.append(copy[place])
    else:
        copy[place] = altered(copy[place], rng)
    return copy
