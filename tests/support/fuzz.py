"""Seeded damage to a valid file, to show that a reader either reads or refuses."""

import random

from nestor.protocol.errors import RefusedError

SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t \"'\\[]{}<>=,;:#-.&*!0"),
    *(b"-1", b"1e999", b"9" * 30, b"[1-999999999999]", b"true", b"[]", b"!!int ", "²".encode()),
]


def damaged(sample, count):
    rng = random.Random(count)
    for _ in range(count):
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
            read(path)
        except RefusedError as error:
            assert path.name in str(error) and "\n" not in str(error), data
