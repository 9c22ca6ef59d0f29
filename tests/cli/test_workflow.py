import json
import shutil

from support.data import REPOSITORY

FAILING = """
[jobs.after]
command = ["true"]
dependency = "bad"
[jobs.bad]
command = ["sh", "-c", "exit 7"]
"""


def test_the_example_runs_once_however_often_its_script_does(nestor):
    shutil.copy(REPOSITORY / "examples" / "workflow.toml", nestor.cwd)
    script = (
        "start",
        "--state-dir",
        "state",
        "--",
        "nestor",
        "submit",
        "--workflow",
        "workflow.toml",
    )
    first = nestor(*script, "--wait")
    assert first.stdout == "1 prepare\n2 write\n3 count\n4 total\n5 tidy\n"
    assert (nestor.cwd / "words" / "total").read_text() == "10000\n"
    assert not list(nestor.cwd.glob("words/*.txt"))
    shutil.rmtree(nestor.cwd / "words")
    again = nestor(*script, "--wait")
    assert again.stdout == first.stdout and "5 of the workflow's 5 jobs" in again.stderr
    assert not (nestor.cwd / "words").exists()


def test_json_failures_and_refusals(nestor):
    nestor.start("--cores", 2)
    (nestor.cwd / "flow.toml").write_text(FAILING)
    submit = "submit", "--workflow", "flow.toml"
    assert "no COMMAND" in nestor.refusal(*submit, "true")
    assert "flow.toml: job bad: the job can never run" in nestor.refusal(*submit, "-n", 3)
    assert nestor.json(*submit, "--hold") == [
        {"id": "2", "name": "after", "existed": False},
        {"id": "1", "name": "bad", "existed": False},
    ]
    result = nestor(*submit, "--wait", "--json", status=1)
    assert [(each["name"], each["state"]) for each in json.loads(result.stdout)] == [
        ("after", "cancelled"),
        ("bad", "failed"),
    ]
    assert result.stderr.startswith("nestor: job 3 (bad) failed")
    (nestor.cwd / "flow.toml").write_text(FAILING + 'dependency = "after"')
    assert "after -> bad -> after" in nestor.refusal(*submit)
