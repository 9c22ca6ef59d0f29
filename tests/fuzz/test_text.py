"""Damaged copies of what users type give a value or one short line."""

import os

import pytest

from nestor.api._values import values
from nestor.protocol.arrays import Indexes, parse_indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import compress, count_names, expand
from nestor.protocol.formats.quantities import parse_amount, parse_duration, parse_rate, parse_size
from nestor.protocol.ids import parse_id
from nestor.protocol.idset import IdSet
from nestor.protocol.wire import FrameReader, frame, pack, unpack
from nestor.scheduler_plugins.registry import load
from support.fuzz import damaged

# Damaged text may be read with a warning.
pytestmark = pytest.mark.filterwarnings("ignore::nestor.protocol.notices.NestorWarning")

ARRAY = Indexes(parse_indexes("1-20,30-90:3"))


def hostlist(text):
    if count_names(text) < 10_000:
        names = expand(text)
        assert len(names) == count_names(text) and expand(compress(names)) == names


def elements(text):
    selection = parse_id(text).selection
    named = [range(first, last + 1, step) for first, last, step in selection]
    expected = [p for p in range(ARRAY.size) if any(ARRAY.index(p) in each for each in named)]
    assert ARRAY.positions(selection) == IdSet.of(expected)


def array(text):
    indexes = Indexes(values.to_indexes(text)[0])
    assert indexes.position(indexes.index(indexes.size - 1)) == indexes.size - 1


def storable(parse):
    def check(text):
        value = parse(text)
        assert value >= 0 and unpack(pack(value)) == value

    return check


SAMPLES = [
    (hostlist, "a,b[001,003-05],x[1-2]y[3-4].example"),
    (elements, "12_[1-9:2,33,40-80:7]"),
    (array, "1-100:5,200%10"),
    (storable(parse_size), "1.5e3GiB"),
    (storable(parse_rate), "100.5Gbit/s"),
    (storable(parse_amount), "15"),
    (storable(parse_amount), "1.5kW"),
    (storable(parse_duration), "2-12:30:15"),
    (storable(parse_duration), "1.5h 30min"),
    (values.to_time_limit, "1e2"),
    (values.to_moment, "2030-01-31T08:00+01:00"),
    (values.to_moment, "0001-01-01T00:00"),
    (values.to_moment, "9999-12-31T23:59"),
    (values.to_moment, "17:30:05"),
    (values.to_moment, "now+10m"),
    (values.to_warning, "SIGUSR1@60s"),
    (values.to_signal, "15"),
    (values.to_levels, "4x2"),
    (values.to_dependencies, "afterok:1:2_[1-9:2,20],afterany:3_4,5"),
    (lambda text: values.to_pairs([text], values.to_amount), "licence=2"),
    (lambda text: load("scheduler", f"bbsched:{text}"), "window=20,weights=core*2+io*0.5"),
]


@pytest.mark.parametrize(("parse", "sample"), SAMPLES, ids=[sample for _, sample in SAMPLES])
def test_a_value_or_a_refusal(parse, sample):
    for data in damaged(sample.encode(), 500):
        try:
            parse(os.fsdecode(data))
        except RefusedError as error:
            assert "\n" not in str(error), data


def frames_in(pieces):
    reader = FrameReader()
    try:
        return [payload for piece in pieces for payload in reader.feed(piece)]
    except RefusedError:
        return None


def test_a_damaged_stream_gives_the_same_frames_however_it_is_cut():
    for data in damaged(b"".join(map(frame, [b"one", b"", bytes(40)])), 500):
        assert frames_in([data]) == frames_in(data[n : n + 3] for n in range(0, len(data), 3))
