"""COMMAND runs again with a corrected file: only what has changed runs."""

import os
import random
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from nestor.api import Workflow

WORK = ["work", "{item}"]


class Campaign:
    """One state directory, on which COMMAND runs again and again."""

    def __init__(self, cluster):
        self.cluster = cluster
        cluster.program(self.work)

    @staticmethod
    def work(task):
        """An item that begins with `bad` fails, and one that begins with `slow` takes an hour."""
        item = task.argv[1]
        return 3600 if item.startswith("slow") else 2, int(item.startswith("bad"))

    @contextmanager
    def command(self, exit_status=0):
        if not self.cluster.root.supervisor:
            self.cluster.start()
        self.client, self._earlier = self.cluster.command(), len(self.cluster.tasks())
        with warnings.catch_warnings(record=True) as self._caught:
            warnings.simplefilter("always")
            yield self.client
        end = self.cluster.finish() if self.client.live else self.cluster.await_end()
        assert end.status == exit_status, end.message

    def sweep(self, items, command=WORK, file="list", **options):
        Path(file).write_text("\n".join(items.split()))
        return self.client.submit(command, each_line=file, **options)

    @property
    def said(self):
        return "\n".join(str(each.message) for each in self._caught)

    @property
    def order(self):
        """The items that have started since COMMAND last did."""
        return [task.argv[1] for task in self.cluster.tasks()[self._earlier :]]

    @property
    def ran(self):
        return " ".join(sorted(self.order))

    def table(self, job="1"):
        found = self.client.status(job, expand=True)
        return " ".join(f"{each.index}:{each.item}:{each.state[0]}" for each in found)


@pytest.fixture
def run(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Campaign(cluster)


def test_only_changed_and_new_rows_run(run):
    with run.command(1):
        run.sweep("a bad c")
    with run.command():
        assert run.sweep("a b c d").id == "1"
    assert (run.ran, run.table(), run.table(2)) == ("b d", "1:a:c 2:b:c 3:c:c 4:d:c", "2:bad:f")
    with run.command():
        assert run.sweep("a b c d").existed
    assert run.ran == ""


def test_rows_that_only_moved_keep_their_results_unless_the_index_is_used(run):
    with_index = [*WORK, "{index}"]
    with run.command():
        run.sweep("a b c")
        run.sweep("x y", with_index, "other")
    with run.command() as client:
        run.sweep("new c a b")
        run.sweep("x z y", with_index, "other")
    assert (run.ran, run.table()) == ("new y z", "1:new:c 2:c:c 3:a:c 4:b:c")
    kinds = [each.kind for each in client.events("1_4") if "_" in each.job]
    assert kinds == ["started", "completed"]


def test_an_unchanged_failure_still_counts_and_is_mentioned(run):
    with run.command(1):
        run.sweep("a bad")
    with run.command(1):
        run.sweep("a bad c")
    assert (run.ran, "1 of those had failed" in run.said) == ("c", True)


def test_commands_keep_their_results_when_a_comment_shifts_them(cluster, run):
    @cluster.program
    def bash(task):
        return 1, 0

    Path("tasks").write_text("echo a\n# echo b\necho c\n")
    with run.command() as client:
        client.submit([], each_command="tasks")
    Path("tasks").write_text("# a title\necho a\necho b\necho c\n")
    with run.command() as client:
        job = client.submit([], each_command="tasks")
    assert [each.index for each in client.status(job, expand=True)] == [2, 3, 4]
    assert [task.argv[-1] for task in cluster.tasks()[2:]] == ["echo b"]


def test_another_file_a_selection_and_unrelated_items_are_other_arrays(run):
    with run.command() as client:
        run.sweep("a b")
        client.submit(WORK, items=["x", "y"])
    with run.command() as client:
        assert run.sweep("a c", file="second").id == "3"
        assert run.sweep("a b", array="2").id == "4"
        assert client.submit(WORK, items=["p"]).id == "5"
        assert client.submit(WORK, items=["x", "y", "z"]).id == "2"
    assert (run.ran, run.table()) == ("a b c p z", "1:a:c 2:b:c")


def test_an_unchanged_row_runs_on_while_a_changed_one_is_stopped(cluster, run):
    with run.command(75) as client:
        run.sweep("slow1 slow2 a slow3 slow4 slow5 dropped")
        cluster.run(10)
        assert run.ran == "a slow1 slow2 slow3 slow4"
        client.stop()
    with run.command():
        cluster.run(10)
        assert run.ran == "slow1 slow2 slow3 slow4"
        job = run.sweep("slow1 b a slow3 slow4 slow5")
        cluster.run(10)
        assert "slow2" not in [task.argv[1] for task in cluster.running_tasks()]
        assert job.wait().counts["completed"] == 6
    assert run.ran == "b slow1 slow2 slow3 slow4 slow5"
    assert run.table() == "1:slow1:c 2:b:c 3:a:c 4:slow3:c 5:slow4:c 6:slow5:c"


def test_what_used_the_results_runs_again_after_them(run):
    def submit(items, exit_status=0):
        with run.command(exit_status) as client:
            sweep = run.sweep(items)
            following = " ".join(f"{item}2" for item in items.replace("bad", "b").split())
            run.sweep(following, file="next", dependency=f"aftercorr:{sweep}")
            total = client.submit(["work", "total"], dependency=sweep)
            client.submit(["work", "copy"], dependency=total)
        return run.order

    assert submit("a bad", 1) == ["a", "bad", "a2"]
    assert submit("a b") == ["b", "b2", "total", "copy"]
    assert submit("a b c") == ["c", "c2", "total", "copy"]
    assert (submit("a b c"), run.said) == ([], "")


def test_a_step_that_only_waited_runs_again_or_is_named(run):
    for items, new in (("a", "a"), ("a b", "b")):
        with run.command() as client:
            run.sweep(items).wait()
            client.run(["work", "show"]).wait()
            client.submit(["work", "late"])
        assert run.order[:2] == [new, "show"]
    assert ("late" in run.order, "give it a --dependency" in run.said) == (False, True)


def test_a_dependency_on_a_removed_element_does_not_keep_the_instance_from_opening(run):
    with run.command(1) as client:
        run.sweep("a b", hold=True)
        client.submit(["true"], dependency="1_2")
    with run.command(1):
        run.sweep("a", hold=True)
    with run.command() as client:
        assert client.job(2).wait().state == "cancelled"
        client.release(1)


def test_what_max_failures_gave_up_runs_after_the_correction(run):
    with run.command(1):
        run.sweep("bad b c", max_failures=1, max_running=1)
    with run.command():
        run.sweep("a b c", max_failures=1, max_running=1)
    assert run.ran == "a b c"


@pytest.mark.parametrize("fan_out", [None, 2])
@pytest.mark.parametrize("seed", range(int(os.environ.get("NESTOR_TEST_SEEDS", 2))))
def test_any_edits_leave_the_array_as_the_file_is(run, seed, fan_out):
    rng, known = random.Random(seed), []
    names = [*"abcdefgh", "bad1", "bad2"]
    for _ in range(6):
        items = rng.choices(names, k=rng.randint(1, 12))
        with run.command(int(any(item.startswith("bad") for item in items))) as client:
            job = run.sweep(" ".join(items), fan_out=fan_out)
            assert job.wait().counts["pending"] == 0
            assert sum(client.counts()["elements"].values()) == len(items)
        if fan_out:  # its workers know a row by its index
            fresh = [item for place, item in enumerate(items) if known[place : place + 1] != [item]]
        else:
            fresh = [item for item in items if item not in known or known.remove(item)]
        assert run.ran == " ".join(sorted(fresh))
        assert run.table() == " ".join(
            f"{index}:{item}:{'f' if item.startswith('bad') else 'c'}"
            for index, item in enumerate(items, 1)
        )
        known = items


def test_the_instance_waits_for_a_shared_file_from_which_rows_were_only_removed(cluster, run):
    cluster.world.rewrite_seconds = 60
    for items in ("a b c", "a c"):
        Path("list").write_text("\n".join(items.split()))
        workflow = Workflow()
        workflow.add("sweep", WORK, each_line="list", output="all")
        workflow.add("sum", ["work", "total"], dependency="sweep")
        with run.command() as client:
            client.submit_workflow(workflow)
    assert run.ran == "total"
