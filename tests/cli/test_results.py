"""What a sweep has left: `logs` with filters, and `status --csv`."""

import csv
import io
import subprocess

import pytest

ODD_FAIL = "echo out {index}; printf 'err {index}' >&2; exit $(( {index} % 2 ))"


def results(nestor, *words, **options):
    data = nestor("status", "--csv", *words, text=False, **options).stdout
    return list(csv.DictReader(io.StringIO(data.decode(), newline=""), strict=True))


@pytest.fixture
def night(nestor, client):
    """An array, a plain job, a child and a fan-out, each with something that failed."""
    client.submit(["sh", "-c", ODD_FAIL], name="sweep", array="1-4")
    client.submit(["sh", "-c", "seq 3; exec sleep 60"], name="slow\x1b", time_limit=0.5)
    inner = ["nestor", "submit", "--name", "inner", "--array", "6-7", "sh", "-c", ODD_FAIL]
    client.batch(["sh", "-c", '"$@" >/dev/null', "-", *inner], name="child", ignore_failures=True)
    client.submit(["sh", "-c", ODD_FAIL], name="wide", array="10-13", fan_out="2")
    client.wait_all()
    return client


def test_filters_choose_elements_everywhere_and_say_whose_output_it_is(nestor, night):
    def failed(*words):
        return nestor("logs", "--state", "failed", *words)

    for _ in "live", "ended":
        everything = failed()
        elements = ("1_1", "sweep"), ("1_3", "sweep"), ("4_11", "wide"), ("4_13", "wide")
        for printed, word in (everything.stdout, "out"), (everything.stderr, "err"):
            assert printed == "".join(
                f"==> {job} {name}: failed, exited with status 1 <==\n"
                f"{word} {job.partition('_')[2]}\n"
                for job, name in [*elements, ("3/1_7", "inner")]
            )
        assert failed("--stderr", "3").stdout == (
            "==> 3/1_7 inner: failed, exited with status 1 <==\nerr 7\n"
        )
        assert failed("--label", "1_[2-4]").stdout == "1_3 0: out 3\n"
        records = nestor.json("logs", "--state", "completed", "--name", "[wi]*")
        assert [(each["id"], each["stdout"], each["stderr"]) for each in records] == [
            ("4_10", "out 10\n", "err 10"),
            ("4_12", "out 12\n", "err 12"),
            ("3/1_6", "out 6\n", "err 6"),
        ]
        late = nestor("logs", "--state", "cancelled,timeout", "--tail", 1)
        assert (late.stdout, late.stderr) == (
            "==> 2 slow\\x1b: timeout, reached its time limit of 500ms <==\n3\n",
            "",
        )
        assert nestor("logs", "--name", "slow*", "-l").stdout == "2 0: 1\n2 0: 2\n2 0: 3\n"
        assert "no job that has started matches" in nestor("logs", "--name", "other").stderr

        table = results(nestor)
        assert [(row["id"], row["state"], row["last_line"]) for row in table] == [
            *((f"1_{n}", "failed" if n % 2 else "completed", f"out {n}") for n in range(1, 5)),
            ("2", "timeout", "3"),
            ("3", "completed", ""),
            *((f"4_{n}", "failed" if n % 2 else "completed", f"out {n}") for n in range(10, 14)),
            ("3/1_6", "completed", "out 6"),
            ("3/1_7", "failed", "out 7"),
        ]
        chosen = results(nestor, "1_3", "1_1", "1_1", "3", "--state", "failed")
        assert [row["last_line"] for row in chosen] == ["out 3", "out 1", "out 1", "out 7"]
        assert [row["id"] for row in results(nestor, "--in", "3")] == ["1_6", "1_7"]
        if night.live:
            night.stop()


def test_streams_that_lead_to_one_place_get_one_heading(nestor, client):
    (nestor.cwd / "rows.csv").write_text("T,p\n300,1\n")
    nestor.submit("--each-row", "rows.csv", "--name", "md", "sh", "-c", "echo lost >&2; exit 2")
    client.wait_all()
    logs = nestor.spawn("logs", "--state", "failed", stderr=subprocess.STDOUT)
    assert logs.communicate()[0] == "==> 1_1 md T=300 p=1: failed, exited with status 2 <==\nlost\n"


def test_tail_counts_the_lines_of_each_stream_and_element(nestor, client):
    script = "echo early {index} >&2; seq 300000; printf 'last {index}'"
    client.submit(["sh", "-c", script], array="1-2", name="long").wait()
    one = nestor("logs", "1_2", "--tail", 3)
    assert (one.stdout, one.stderr) == ("299999\n300000\nlast 2\n", "early 2\n")
    assert nestor("logs", 1, "--tail", 1).stdout == (
        "==> 1_1 long: completed <==\nlast 1\n==> 1_2 long: completed <==\nlast 2\n"
    )
    assert nestor("logs", 1, "--tail", 1, "-l").stdout == "1_1 0: last 1\n1_2 0: last 2\n"
    assert nestor.json("logs", 1, "--tail", 2)[0]["stdout"] == "300000\nlast 1\n"
    assert nestor("logs", "1_1", "--tail", 200_000).stdout.count("\n") == 200_000


def test_an_attempt_is_shown_of_those_that_had_it(nestor, client):
    script = "echo try $NESTOR_ATTEMPT; exit $(( {index} == 2 ))"
    client.submit(["sh", "-c", script], array="1-3", name="a").wait()
    client.retry(1)
    client.wait_all()
    assert nestor("logs", "--name", "a", "--attempt", 2, "-l").stdout == "1_2 0: try 2\n"
    assert nestor("logs", "--state", "failed", "--attempt", 1, "-l").stdout == "1_2 0: try 1\n"


def test_rows_stand_beside_their_results(nestor, client):
    (nestor.cwd / "a.csv").write_text(
        'x,id,row_id,state,=note\n-1.5,007,r,CA,"a,""b"""\n1e-3,é,,=1+1,\x1b[2J\n', encoding="utf-8"
    )
    (nestor.cwd / "b.csv").write_text("y,x\n2,+3\n")
    (nestor.cwd / "c.txt").write_text("@file\n")
    script = "echo log; printf '10%%\\r%s\\n\\n' \"$1\"; echo noise >&2; exit $(( {index} - 1 ))"
    for sheet in "a.csv", "b.csv":
        nestor.submit("--each-row", sheet, "sh", "-c", script, "-", "{x}")
    nestor.submit("--each-line", "c.txt", "--name", "=cmd()", "printf", "=A1\\a\\377")
    client.wait_all()
    client.submit(["true"], hold=True)
    first, second, other, line, held = results(nestor, env={"PYTHONIOENCODING": "ascii"})

    own = ["x", "row_row_id", "row_id", "row_state", "'=note", "y"]
    assert list(first)[:11] == ["id", "name", "index", "item", *own, "state"]
    assert [first[column] for column in own] == ["-1.5", "007", "r", "CA", 'a,"b"', ""]
    assert [second[column] for column in own] == ["1e-3", "é", "", "'=1+1", "\\x1b[2J", ""]
    assert [other[column] for column in own] == ["+3", "", "", "", "", "2"]
    assert [row["last_line"] for row in (first, second, other)] == ["-1.5", "1e-3", "+3"]
    assert (line["name"], line["item"]) == ("'=cmd()", "'@file")
    assert line["last_line"] == "'=A1\\x07\\xff"
    assert (held["state"], held["run_seconds"], held["last_line"]) == ("pending", "", "")

    record = nestor.job("1_2")
    for column in "id", "index", "state", "exit_code", "attempts", "reason":
        assert second[column] == str(record[column])
    record["run_seconds"] = record["ended_at"] - record["started_at"]
    for column in "submitted_at", "started_at", "ended_at", "run_seconds", "cpu_seconds":
        assert float(second[column]) == pytest.approx(record[column], abs=1e-6)
    assert [second["nodes"]] == record["nodes"]


def test_each_element_of_a_long_array_gets_its_own_line(nestor, client):
    script = "[ $(( {index} % 7 )) = 0 ] || echo {index}"
    client.submit(["sh", "-c", script], array="0-1200:2")
    client.submit(["sh", "-c", "head -c 50000 /dev/zero | tr '\\0' x"])
    client.submit(["echo", "gone"], array="1-2")
    client.wait_all()
    client.purge(3)
    *elements, wide = results(nestor)
    assert [row["last_line"] for row in elements] == [
        str(index) if index % 7 else "" for index in range(0, 1201, 2)
    ]
    assert wide["last_line"].startswith("…xxx")
    assert [(row["reason"], row["last_line"]) for row in results(nestor, 3)] == [("purged", "")] * 2


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("logs --tail 3", "give an id, --state or --name"),
        ("logs --state failed --follow", "drop --state"),
        ("logs 1 --tail 0", "--tail"),
        ("status --csv --json", "choose one"),
        ("status --csv --tree", "choose one"),
    ],
)
def test_refusals(nestor, words, expected):
    assert expected in nestor.refusal(*words.split())
