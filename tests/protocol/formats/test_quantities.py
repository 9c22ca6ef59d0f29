import contextlib
import json
import math
import random

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import (
    format_duration,
    format_rate,
    format_size,
    parse_amount,
    parse_duration,
    parse_rate,
    parse_size,
)
from support.data import data_file

MEANINGS = {
    parse_size: {
        "4G": 4 * 2**30,
        "4g": 4 * 2**30,
        " 4 GiB ": 4 * 2**30,
        "4Gi": 4 * 2**30,
        "4GB": 4 * 10**9,
        "4Gb": 4 * 10**9,
        "4.35MB": 4_350_000,
        ".5K": 512,
        "1e9": 10**9,
        "1E": 2**60,
        "12 bytes": 12,
    },
    parse_rate: {
        "200mb/s": 200 * 10**6,
        "200 MB / s": 200 * 10**6,
        "200MBps": 200 * 10**6,
        "200MB": 200 * 10**6,
        "5G": 5 * 2**30,
        "5GiB/sec": 5 * 2**30,
        "100Gbit/s": 12_500_000_000,
        "100Gb/s": 12_500_000_000,
        "100gbps": 12_500_000_000,
    },
    parse_amount: {"4": 4, "4.0": 4, "1.5kW": 1500, "2MW": 2 * 10**6, "1G": 2**30, "1GB/s": 10**9},
    parse_duration: {
        "90s": 90,
        "1.5h": 5400,
        "10": 600,
        "10:30": 630,
        "1:30:00": 5400,
        "2-12": 216_000,
        "2-12:30": 217_800,
        "2-12:30:05": 217_805,
        "1h30m": 5400,
        "2 hours 5 min": 7500,
        "UNLIMITED": math.inf,
    },
}


@pytest.mark.parametrize("parse", MEANINGS)
def test_meanings(parse):
    assert {text: parse(text) for text in MEANINGS[parse]} == MEANINGS[parse]


@pytest.mark.parametrize("parse", MEANINGS)
@pytest.mark.parametrize("text", ["", "-1", "nan", "G", "4 parsecs", "1,5G", "9" * 5000, "1:2:3:4"])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(RefusedError, match="write one like"):
        parse(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_size, "4GB/s"), (parse_size, "9EiB"), (parse_rate, "2kW"), (parse_amount, "1.5")],
)
def test_wrong_kind_is_refused(parse, text):
    with pytest.raises(RefusedError, match=text):
        parse(text)


def test_bare_size_is_ambiguous_unless_zero():
    with pytest.raises(RefusedError, match="4000M"):
        parse_size("4000", bare=False)
    assert parse_size("0", bare=False) == 0


def test_flux_durations():
    for case in json.loads(data_file("vectors/duration.json").read_text())["parse"]:
        seconds = parse_duration(case["input"], bare_unit_seconds=1)
        assert seconds == pytest.approx(float(case["expected"]))


def test_quantities_are_shown_as_they_were_written():
    for text in ["0B", "512B", "4GiB", "1.5TiB", "480GB"]:
        assert format_size(parse_size(text)) == text
    for text in ["0B/s", "192MB/s", "256MB/s", "12.5GB/s", "5GiB/s"]:
        assert format_rate(parse_rate(text)) == text
    for text in ["0s", "250ms", "4.2s", "1m", "1h30m", "2d12h", "inf"]:
        assert format_duration(parse_duration(text)) == text


@pytest.mark.parametrize("parse", MEANINGS)
def test_any_text_gives_a_value_or_a_refusal(parse):
    rng = random.Random(1)
    pieces = [*"0129.:-+eEkKGibBsmhdW/ ²\n", "bit", "ps", "inf", "9" * 25]
    for _ in range(3000):
        with contextlib.suppress(RefusedError):
            assert parse("".join(rng.choices(pieces, k=rng.randint(1, 6)))) >= 0
