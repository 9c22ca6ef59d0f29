"""The report of a real run."""

import re
import sys
from html.parser import HTMLParser

import pytest

from nestor.api import start
from nestor.report import failures, timeline
from nestor.report.distribution import Distribution
from nestor.report.html.charts import SlotSums, slot_means
from nestor.simulator import read_report, report_page

HOSTILE = "<script>alert(1)</script>"


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text.append(data)


def causes(report):
    return {
        failure.cause: (failure.count, [(each.id, each.last_words) for each in failure.examples])
        for failure in report.failures
    }


def test_a_tree_reads_the_same_live_and_ended(nestor, client):
    noisy = "seq 100; printf '<img src=x>\\377\\033[1m' >&2; exit $(( {index} % 2 * 3 ))"
    client.submit(["sh", "-c", noisy], name=HOSTILE, array="11-15")
    client.submit(["sh", "-c", "seq 100; exec sleep 60"], name="slow", time_limit=0.5)
    client.submit(["sh", "-c", "exit 3"], name="pair", tasks=2, retries=1)
    hungry = [sys.executable, "-c", "data = b'x' * (100 << 20)"]
    for number in 1, 2:
        client.submit(hungry, name=f"run-{number}", mem="200M", time_limit="1h")
    inner = ["nestor", "submit", "--name", "inner", "sh", "-c", "echo bye; kill -9 $$"]
    client.batch(inner, name="child", ignore_failures=True)
    client.wait_all()
    live = read_report()
    client.stop()
    report = read_report(client.uri)
    assert report.to_json() == live.to_json() | {"state": "ended"} == nestor.json("report")

    assert causes(report) == {
        "exited with status 3": (4, [("1_11", "<img src=x>\ufffd\x1b[1m"), ("3", None)]),
        "reached its time limit of 500ms": (1, [("2", "95\n96\n97\n98\n99\n100")]),
        "killed by SIGKILL": (1, [("6/1", "bye")]),
    }
    assert [report.elements[state] for state in ("completed", "failed", "timeout")] == [5, 5, 1]
    assert report.reruns == 1
    assert [(child.id, child.elements["failed"]) for child in report.children] == [("6", 1)]
    requests = {request.name: request for request in report.requests}
    assert requests.keys() == {HOSTILE, "slow", "pair", "run-#", "inner"}
    runs = requests["run-#"]
    assert (runs.runs, runs.time_limit, runs.memory_bytes) == (2, 3600, 200 << 20)
    assert 100 << 20 < runs.max_rss_bytes < 200 << 20
    assert requests["slow"].run_seconds.max >= 0.45
    held = sum(request.core_seconds for request in report.requests)
    assert report.utilization["core"] == pytest.approx(held / (4 * report.makespan), rel=0.01)
    assert causes(read_report(client.uri, path="6")) == {"killed by SIGKILL": (1, [("1", "bye")])}

    assert "wrote nestor-report.html: 5 completed" in nestor("report").stderr
    page = (nestor.cwd / "nestor-report.html").read_text()
    assert page == nestor("report", "-o", "-").stdout == report_page(report)
    parsed = Parsed(page)
    assert not parsed.tags & {"script", "img", "link", "src", "href"}
    assert {HOSTILE, "<img src=x>\ufffd", "4 \N{MULTIPLICATION SIGN} exited with status 3"} <= {
        *parsed.text
    }
    assert any(text.startswith("job 6/1 inner, failed") for text in parsed.text)


def test_a_fan_out_counts_as_its_array_and_a_retry_clears_its_failure(client):
    script = "[ {index} -lt 38 ] || [ -e fixed-{index} ] || { echo broke {index} >&2; exit 1; }"
    client.submit(["sh", "-c", script], name="wide", array="2-40:2", fan_out="2x1").wait()
    assert causes(read_report())["exited with status 1"][0] == 2
    open("fixed-38", "w").close()
    client.retry(1)
    client.wait_all()
    report = read_report()
    assert causes(report) == {"exited with status 1": (1, [("1_40", "broke 40")])}
    assert (report.elements["completed"], report.elements["failed"]) == (19, 1)
    assert [(request.name, request.runs) for request in report.requests] == [("wide", 22)]
    assert report.children == []
    client.purge(1)
    report = read_report()
    assert (report.purged, report.failures, report.requests) == (1, [], [])


THREE_ERRORS = """
import sys
n = {index}
print("step", n)
if n % 8 < 5:
    open(f"/nowhere/run-{n}/input.dat")
if n % 8 < 7:
    raise ValueError(f"{object()} has no root in {n * -0.37}")
print(f"ERROR: Lost atoms: original 4000 current {n}\\nLast command: run {n}")
sys.exit(1)
"""


def groups(failure):
    return [(group.count, group.message) for group in failure.groups]


@pytest.mark.parametrize("options", [{}, {"fan_out": "2"}], ids=["array", "fan-out"])
def test_one_exit_status_is_split_by_its_errors(nestor, client, options):
    client.submit([sys.executable, "-Sc", THREE_ERRORS], name="md", array="1-40", **options).wait()
    (failure,) = read_report().failures
    assert (failure.cause, failure.count, failure.unread) == ("exited with status 1", 40, 0)
    assert groups(failure) == [
        (25, "FileNotFoundError: [Errno 2] No such file or directory: '#'"),
        (10, "ValueError: <object object at #> has no root in #"),
        (5, "ERROR: Lost atoms: original 4000 current #"),
    ]
    assert failure.groups[2].jobs == ["1_7", "1_15", "1_23", "1_31", "1_39"]
    text = nestor("report", "--text").stdout
    assert (
        "  5 \N{MULTIPLICATION SIGN} ERROR: Lost atoms: original 4000 current #\n"
        "    Jobs 1_7 1_15 1_23 1_31 1_39\n"
        f"    Job 1_7 (md) on {failure.groups[2].examples[0].nodes} ended with:\n"
        "      step 7\n"
        "      ERROR: Lost atoms: original 4000 current 7\n"
        "      Last command: run 7\n"
    ) in text
    assert re.search(r"^md +40 ", text, re.MULTILINE) and "40 failed" in text
    assert not list(nestor.cwd.glob("*.html"))
    headings = [line.strip() for line in text.splitlines() if "\N{MULTIPLICATION SIGN}" in line]
    assert len(headings) == 4 and set(headings) <= set(Parsed(report_page(read_report())).text)


def test_a_sample_is_said_to_be_one_and_spares_rare_causes(client, monkeypatch):
    monkeypatch.setattr(failures, "MOST_READ", 60)
    script = "[ {index} -le 200 ] || exit 2; [ $(( {index} % 2 )) = 0 ] && echo even || echo odd"
    client.submit(["sh", "-c", f"{script}; exit 1"], array="1-205").wait()
    report = read_report()
    common, rare = report.failures
    assert (common.count, rare.count, rare.unread, groups(rare)) == (200, 5, 0, [(5, None)])
    read = sum(group.count for group in common.groups)
    assert read + common.unread == 200 and 20 < read <= 55
    assert {group.message for group in common.groups} == {"even", "odd"}
    assert f"read of a random {read} of these" in report_page(report)


def test_rare_messages_and_paths_in_a_cause_are_summed_up(client):
    client.submit(["sh", "-c", "echo {index} | tr 0-9 g-p; exit 1"], array="1-30")
    client.submit(["./run-{index}/program"], array="1-4")
    client.wait_all()
    exited, not_started = read_report().failures
    assert groups(exited)[failures.MOST_GROUPS - 2 :] == [(1, "p"), (21, "other messages")]
    assert not_started.count == 4 and not_started.cause.startswith("cannot run '#'")


def test_no_page_text_or_table_holds_a_control_character(nestor, client):
    nasty = "\x1b]0;title\a\x9b2J\b\r\x7f\u202e\udcff"
    script = 'printf "Error: %s\\n" "$0"; exit 1'
    client.submit(["sh", "-c", script, nasty], name=nasty[:-1])
    client.submit([f"./{nasty}"])
    client.batch(["true"], name=nasty[:-1])
    client.wait_all()
    client.stop()
    state = next((nestor.cwd / ".nestor").glob("*/state.db")).parent.rename(nestor.cwd / nasty)
    commands = [
        ("--uri", state, "report", "--text", "-o", "report.html"),
        ("--uri", state, "status", "--csv"),
        ("simulate", state, "--csv", "replay.csv", "--html", "replay.html"),
    ]
    printed = [nestor(*words, text=False) for words in commands]
    texts = [(each.stdout + each.stderr).decode() for each in printed]
    texts += [(nestor.cwd / n).read_text() for n in ("report.html", "replay.csv", "replay.html")]
    assert [text.replace("\n", "").isprintable() for text in texts] == [True] * 6
    del texts[2]  # the table of figures names no job
    assert all(r"\x1b]0;title\x07\x9b2J" in text for text in texts)


def test_the_page_stays_small_however_much_ran(client, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BARS", 20)
    client.submit(["sh", "-c", "seq 10000; exit 99"], name="loud").wait()
    client.submit(["sh", "-c", "exit {index}"], array="1-30")
    client.submit_many([["true"]] * 1000, hold=True)  # so that both kinds of rows fill a page
    client.wait(2, client.submit(["true"], name="large", array="1-1001"))
    report = read_report()
    assert len(report.failures) == failures.MOST_CAUSES
    assert sum(failure.count for failure in report.failures) == 31
    assert report.failures[0].examples[0].last_words.endswith("9999\n10000")
    assert sum(request.runs for request in report.requests) == 1032
    page = report_page(report)
    assert page.count('class="job"') == 20
    assert "the largest 20 of 32 runs" in page
    assert "array 1003 large, 1,001 elements" in page


def test_what_has_not_ended(client, gate, wait_until):
    assert "It has no jobs." in report_page(read_report())
    client.submit(gate.command, array="1-1000000", tasks=2)
    wait_until(lambda: client.counts()["elements"]["running"] == 2)
    report = read_report()
    assert (report.elements["pending"], report.elements["running"]) == (999_998, 2)
    assert report.timeline.held["core"].means()[-1] > 0
    assert report.timeline.waiting.means()[-1] == pytest.approx(999_998, abs=2)
    assert report.requests == []
    client.stop()
    assert re.search(r"<b>1,000,000</b>pending", report_page(read_report()))


def test_an_instance_that_goes_on_with_less_was_never_more_than_full(tmp_path):
    for cores in 64, 1:
        with start(cores=cores, state_dir=tmp_path / "state") as client:
            client.submit(["sleep", "0.3"], cores_per_task=cores).wait()
    report = read_report(tmp_path / "state")
    (request,) = report.requests
    assert report.total["core"] == 1
    share_of_64 = request.core_seconds / (64 * report.makespan)
    assert report.utilization["core"] == pytest.approx(share_of_64, rel=0.01)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-o nowhere/page.html", "no folder nowhere"),
        ("-o - --json", "name a file"),
        ("-o - --text", "name a file"),
        ("--text --json", "choose one"),
        ("", "start"),
    ],
)
def test_refusals(nestor, words, expected):
    assert expected in nestor.refusal("report", *words.split())


def test_quantiles_are_right_to_a_percent():
    durations = Distribution()
    for number in range(1, 10_001):
        durations.add(number / 7)
    spread = durations.spread()
    assert (spread.median, spread.p95) == pytest.approx((5000 / 7, 9500 / 7), rel=0.01)
    assert (spread.mean, spread.max) == pytest.approx((5000.5 / 7, 10_000 / 7))


def test_summed_spans_draw_as_the_spans_do():
    spans = [(0.3, 7.7, 2), (5, 10, 1), (9.01, 9.02, 50)]
    sums = SlotSums(10, 8)
    for span in spans:
        sums.add(*span)
    assert slot_means(sums.spans(), 10, 8) == pytest.approx(slot_means(spans, 10, 8))
