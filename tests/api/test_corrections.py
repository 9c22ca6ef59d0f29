"""COMMAND runs again with a corrected file: only what has changed runs."""

import os
import random
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from nestor.api import RefusedError, Workflow, connect, start
from nestor.simulator import read_report
from support.waiting import wait_until

# An item that begins with `bad` fails, and one that begins with `slow` waits for the file `go`.
WORK = [
    *("sh", "-c"),
    "echo $0 >> runs; case $0 in slow*) until [ -e go ]; do sleep 0.05; done;; esac; "
    'echo $0; [ "${0#bad}" = $0 ]',
    "{item}",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Run:
    """One run of COMMAND."""

    def __init__(self, client, caught):
        self.client, self._caught = client, caught

    def sweep(self, items, command=WORK, file="list", **options):
        Path(file).write_text("\n".join(items.split()))
        return self.client.submit(command, each_line=file, **options)

    @property
    def said(self):
        return "\n".join(str(each.message) for each in self._caught)

    @staticmethod
    def ran():
        return " ".join(sorted(Path("runs").read_text().split()))


@contextmanager
def command(exit_status=0, **options):
    Path("runs").write_text("")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with start(state_dir="state", cores=4, grace="1s", **options) as client:
            yield Run(client, caught)
    assert client.exit_status == exit_status


def table(job="1"):
    with connect("state") as client:
        outputs = {each.job: each.data.decode().strip() for each in client.logs(job)}
        found = client.status(job, expand=True)
    assert all(outputs.get(each.id, each.item) == each.item for each in found)
    return " ".join(f"{each.index}:{each.item}:{each.state[0]}" for each in found)


def test_only_changed_and_new_rows_run_and_the_replaced_no_longer_count():
    with command(1) as run:
        run.sweep("a bad c")
    with command() as run:
        job = run.sweep("a b c d")
        assert (job.id, job.wait().state, run.client.wait_all()) == ("1", "completed", True)
        assert [each.id for each in run.client.status(all=True)] == ["1"]
        assert run.client.counts()["elements"]["completed"] == 4
    assert (run.ran(), table()) == ("b d", "1:a:c 2:b:c 3:c:c 4:d:c")
    assert "2 changed or new to run, 2 kept" in run.said
    assert "`nestor logs 2`" in run.said
    assert table("2") == "2:bad:f"
    assert read_report("state").failures == []
    with command() as run:
        assert run.sweep("a b c d").existed
        with pytest.raises(RefusedError, match="replaced rows"):
            run.client.retry("2")
        run.client.purge("1")
        assert run.client.job(2).status().reason == "purged"
    assert run.ran() == ""


def test_rows_that_only_moved_keep_their_results_unless_the_index_is_used():
    with_index = [*WORK, "{index}"]
    with command() as run:
        run.sweep("a b c")
        run.sweep("x y", with_index, "other")
    with command() as run:
        run.sweep("new c a b")
        run.sweep("x z y", with_index, "other")
    assert run.ran() == "new y z"
    assert table() == "1:new:c 2:c:c 3:a:c 4:b:c"
    with connect("state") as client:
        assert [each.kind for each in client.events("1_4") if "_" in each.job] == [
            "started",
            "completed",
        ]


def test_an_unchanged_failure_still_counts_and_is_mentioned():
    with command(1) as run:
        run.sweep("a bad")
    with command(1) as run:
        run.sweep("a bad c")
    assert (run.ran(), "1 of those had failed" in run.said) == ("c", True)


def test_commands_keep_their_results_when_a_comment_shifts_them():
    Path("tasks").write_text("echo a >> runs\n# echo b >> runs\necho c >> runs\n")
    with command() as run:
        run.client.submit([], each_command="tasks")
    Path("tasks").write_text("# a title\necho a >> runs\necho b >> runs\necho c >> runs\n")
    with command() as run:
        job = run.client.submit([], each_command="tasks")
        job.wait()
        assert [each.index for each in run.client.status(job, expand=True)] == [2, 3, 4]
    assert run.ran() == "b"


def test_another_file_a_selection_and_unrelated_items_are_other_arrays():
    with command() as run:
        run.sweep("a b")
        run.client.submit(WORK, items=["x", "y"])
    with command() as run:
        assert run.sweep("a c", file="second").id == "3"
        assert run.sweep("a b", array="2").id == "4"
        assert run.client.submit(WORK, items=["p"]).id == "5"
        assert run.client.submit(WORK, items=["x", "y", "z"]).id == "2"
    assert (run.ran(), table()) == ("a b c p z", "1:a:c 2:b:c")


def test_an_unchanged_row_runs_on_while_a_changed_one_is_stopped():
    with command(75) as run:
        run.sweep("slow1 slow2 a slow3 slow4 slow5 dropped")
        wait_until(lambda: run.ran() == "a slow1 slow2 slow3 slow4")
        run.client.stop()
    with command() as run:
        wait_until(lambda: run.ran() == "slow1 slow2 slow3 slow4")
        job = run.sweep("slow1 b a slow3 slow4 slow5")
        Path("go").touch()
        assert job.wait().counts["completed"] == 6
    assert run.ran() == "b slow1 slow2 slow3 slow4 slow5"
    assert table() == "1:slow1:c 2:b:c 3:a:c 4:slow3:c 5:slow4:c 6:slow5:c"


def test_what_used_the_results_runs_again():
    def campaign(run, items):
        sweep = run.sweep(items, output="out/{index}")
        Path("next").write_text("\n".join(f"{item}2" for item in items.replace("bad", "b").split()))
        run.client.submit(WORK, each_line="next", dependency=f"aftercorr:{sweep}")
        total = run.client.submit(["sh", "-c", "cat out/* > total"], dependency=sweep)
        run.client.submit(["cp", "total", "copy"], dependency=total)

    with command(1) as run:
        campaign(run, "a bad")
    with command() as run:
        campaign(run, "a b")
    assert (run.ran(), Path("copy").read_text()) == ("b b2", "a\nb\n")
    with command() as run:
        campaign(run, "a b c")
    assert (run.ran(), Path("copy").read_text()) == ("c c2", "a\nb\nc\n")
    with command() as run:
        campaign(run, "a b c")
    assert (run.ran(), run.said) == ("", "")


def test_a_workflow_is_corrected_as_a_whole():
    def campaign(run, items):
        Path("list").write_text(items)
        workflow = Workflow()
        workflow.add("sweep", WORK, each_line="list", output="all")
        workflow.add("sum", ["sort", "-o", "total", "all"], dependency="sweep")
        run.client.submit_workflow(workflow)

    with command() as run:
        campaign(run, "a\nb\nc")
    with command() as run:
        campaign(run, "a\nx\nc\nd")
    assert (run.ran(), Path("total").read_text()) == ("d x", "a\nc\nd\nx\n")
    with command() as run:
        campaign(run, "a\nd")
    assert (run.ran(), Path("total").read_text()) == ("", "a\nd\n")


def test_a_step_that_only_waited_runs_again_or_is_named():
    def campaign(run, items):
        run.sweep(items, output="out/{index}").wait()
        shown = run.client.run(["sh", "-c", "cat out/*"])
        shown.wait()
        run.client.submit(["touch", "late"])
        return shown.stdout()

    with command() as run:
        campaign(run, "a")
    with command() as run:
        assert campaign(run, "a b") == b"a\nb\n"
    assert "give it a --dependency" in run.said


def test_a_dependency_on_a_removed_element_does_not_keep_the_instance_from_opening():
    with command(1) as run:
        run.sweep("a b", hold=True)
        run.client.submit(["true"], dependency="1_2")
    with command(1) as run:
        run.sweep("a", hold=True)
    with command() as run:
        assert run.client.job(2).wait().state == "cancelled"
        run.client.release(1)


def test_what_max_failures_gave_up_runs_after_the_correction():
    with command(1) as run:
        run.sweep("bad b c", max_failures=1, max_running=1)
    with command() as run:
        run.sweep("a b c", max_failures=1, max_running=1)
    assert run.ran() == "a b c"


def test_a_fan_out_is_corrected_too():
    with command(1) as run:
        run.sweep("a bad c d", fan_out=2)
    with command() as run:
        run.sweep("a b c d e", fan_out=2)
    assert (run.ran(), table()) == ("b e", "1:a:c 2:b:c 3:c:c 4:d:c 5:e:c")


@pytest.mark.parametrize("seed", range(int(os.environ.get("NESTOR_TEST_SEEDS", 1))))
def test_any_edits_leave_the_array_as_the_file_is(seed):
    rng, known = random.Random(seed), []
    names = [*"abcdefgh", "bad1", "bad2"]
    for _ in range(6):
        items = rng.choices(names, k=rng.randint(1, 12))
        with command(int(any(item.startswith("bad") for item in items))) as run:
            job = run.sweep(" ".join(items), output="all")
            assert job.wait().counts["pending"] == 0
            assert sum(run.client.counts()["elements"].values()) == len(items)
        fresh = [item for item in items if item not in known or known.remove(item)]
        assert run.ran() == " ".join(sorted(fresh))
        assert table() == " ".join(
            f"{index}:{item}:{'f' if item.startswith('bad') else 'c'}"
            for index, item in enumerate(items, 1)
        )
        assert sorted(Path("all").read_text().split()) == sorted(items)
        known = items
