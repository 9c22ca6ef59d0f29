import csv
import io
from html.parser import HTMLParser
from itertools import combinations
from random import Random

import pytest

from nestor.report.html import Bar, gantt
from nestor.report.html.charts import slot_means
from nestor.simulator import comparison, comparison_page, write_csv
from support.scheduling import flat
from support.traces import job, replay

MARKUP = '</title></svg><script src="x">&amp;\udcff'


class Page(HTMLParser):
    def __init__(self, results):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(comparison_page(results).encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_is_self_contained_and_names_stay_text():
    jobs = [job(1, 0, 10, tasks=4, name=MARKUP), job(2, 1, 10)]
    page = Page([replay(flat(), jobs, scheduler) for scheduler in ("easy", "sjf")])
    assert "script" not in page.tags
    assert not {"src", "href"} & {name for name, _ in page.attributes}
    assert page.text.count(MARKUP[:-1] + "\\xff") == 2
    assert page.attributes.count(("class", "job")) == 4


def test_a_run_that_takes_no_time_has_a_page():
    assert "Makespan" in Page([replay(flat(), [job(1, 0, 0)])]).text


def test_a_long_trace_is_drawn_where_the_waits_are_and_says_so(monkeypatch):
    monkeypatch.setattr(comparison, "GANTT_JOBS", 4)
    monkeypatch.setattr(gantt, "MOST_BARS", 3)
    calm = [job(f"calm{number}", 100 * number, 1) for number in range(9)]
    rush = [job(f"rush{number}", 1000, 10, tasks=4) for number in range(5)]
    text = Page([replay(flat(), calm + rush)]).text
    assert "job rush" in text and "job calm" not in text
    assert "the 4 consecutive jobs that wait longest" in text and "largest 3 of 5 jobs" in text


def test_stacked_bars_keep_their_size_and_never_overlap():
    random = Random(0)
    times = [random.randrange(100) for _ in range(80)]
    bars = [Bar("", at, at + random.randrange(1, 20), random.randrange(1, 9), 0) for at in times]
    peak = max(sum(bar.cores for bar in bars if bar.start <= at < bar.end) for at in times)
    stacked = [
        (bar, {row for span in rows for row in range(*span)})
        for bar, rows in gantt.stack(bars, peak)
    ]
    assert all(len(rows) == bar.cores for bar, rows in stacked)
    for (a, rows_of_a), (b, rows_of_b) in combinations(stacked, 2):
        assert a.end <= b.start or b.end <= a.start or not rows_of_a & rows_of_b
    assert max(max(rows) for _, rows in stacked) == peak - 1


def test_slots_hold_the_mean_over_their_time():
    assert slot_means([(5, 25, 2), (0, 40, 1)], 40, 4) == pytest.approx([2, 3, 2, 1])


def test_csv_has_a_row_a_job_and_no_formula():
    jobs = [job(1, 0, 10, 60, tasks=8, name="=1+1"), job(2, 0.5, 10, name='a,"b"\nc', user="@x")]
    file = io.StringIO(newline="")
    write_csv([replay(flat(2), jobs)], file)
    first, second = csv.DictReader(io.StringIO(file.getvalue(), newline=""))
    assert (first["name"], first["nodes"], first["time_limit"]) == ("'=1+1", "n[0-1]", "60")
    assert (second["name"], second["user"], second["time_limit"]) == ('a,"b"\nc', "'@x", "")
    assert (first["wait"], second["wait"], second["ended_at"]) == ("0", "9.5", "20")
