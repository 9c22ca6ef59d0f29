"""The forms and their meanings are those of `--begin` in sbatch(1)."""

import datetime
import time

import pytest

from nestor.api import NestorWarning, RefusedError
from nestor.api._values.values import to_moment


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("now", 0),
        ("now+60", 60),
        ("NOW + 1hour", 3600),
        ("now+2days", 2 * 86400),
        ("+10m", 600),
        ("+10", 600),
        ("+1:30:00", 5400),
        ("90s", 90),
    ],
)
def test_a_time_from_now(text, seconds):
    before = time.time()
    moment = to_moment(text)
    assert before + seconds <= moment <= time.time() + seconds


@pytest.mark.parametrize(
    ("text", "clock"),
    [
        ("16:00", (16, 0)),
        ("4:05pm", (16, 5)),
        ("12:30 AM", (0, 30)),
        ("noon", (12, 0)),
        ("midnight", (0, 0)),
        ("teatime", (16, 0)),
        ("tomorrow", (0, 0)),
    ],
)
def test_a_time_of_day_is_the_next_such(text, clock):
    before = time.time()
    moment = to_moment(text)
    assert time.localtime(moment)[3:5] == clock
    assert before <= moment <= time.time() + 25 * 3600


def test_a_date_is_in_iso_order():
    assert to_moment("2030-01-31") == datetime.datetime(2030, 1, 31).timestamp()


@pytest.mark.parametrize(
    "text", ["20200131", "1730", "013130", "202601311200", "12-25", "12.25", "1/31", "13:00pm"]
)
def test_what_could_mean_several_things_is_refused(text):
    with pytest.raises(RefusedError, match="could mean several"):
        to_moment(text)


def test_a_small_number_is_said_to_be_minutes():
    with pytest.warns(NestorWarning, match="17 minutes from now"):
        assert to_moment("17") > time.time() + 16 * 60
