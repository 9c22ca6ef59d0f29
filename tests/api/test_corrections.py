"""What a correction does to output and files. tests/broker/core has what it makes run."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from nestor.api import RefusedError, Workflow, connect, start
from nestor.simulator import read_report

# An item that begins with `bad` fails.
WORK = ["sh", "-c", 'echo $0 >> runs; echo $0; [ "${0#bad}" = $0 ]', "{item}"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Run:
    """One run of COMMAND."""

    def __init__(self, client, caught):
        self.client, self._caught = client, caught

    def sweep(self, items, **options):
        Path("list").write_text("\n".join(items.split()))
        return self.client.submit(WORK, each_line="list", **options)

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


def test_output_follows_its_row_in_a_shared_file_and_in_a_fan_out():
    def campaign(run, items):
        run.sweep(items, output="all")
        Path("other").write_text("\n".join(items.split()))
        run.client.submit(WORK, each_line="other", fan_out=2)

    with command(1) as run:
        campaign(run, "a bad c c d")
    with command() as run:
        campaign(run, "d b c a e a")
    assert run.ran() == "a a a b b d e e"  # in a fan-out, a row that moves runs again
    assert table("1") == table("2") == "1:d:c 2:b:c 3:c:c 4:a:c 5:e:c 6:a:c"
    assert sorted(Path("all").read_text().split()) == sorted("dbcaea")
