import pytest

from nestor.api import RefusedError, Workflow
from nestor.api._submit.workflow_file import read_tables
from nestor.api.workflow import WorkflowOptions
from support.data import REPOSITORY
from support.fuzz import assert_reads_or_refuses

EXAMPLE = (REPOSITORY / "examples" / "workflow.toml").read_text()
JOB = '[jobs.a]\ncommand = ["true"]\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flow.toml"


def test_values_stay_as_they_were_typed(path):
    path.write_text(
        '[jobs."fit.b"]\ncommand = ["python", 3.10, 1e-3, 2030-01-31, 7]\ntime-limit = 01:30:00\n'
        "gpus_per_task = 0.5\nitems = [{ rate = 0.10 }]\nhold = false\n"
    )
    assert read_tables(path)[1] == {
        "fit.b": {
            "command": ["python", "3.10", "1e-3", "2030-01-31", 7],
            "time_limit": "01:30:00",
            "gpus_per_task": 0.5,
            "items": [{"rate": "0.10"}],
            "hold": False,
        }
    }


def test_a_file_from_windows_reads_the_same(path):
    path.write_text(EXAMPLE)
    clean = read_tables(path)
    path.write_text(EXAMPLE, encoding="utf-8-sig", newline="\r\n")
    assert read_tables(path) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no table [jobs.NAME]"),
        ('[[jobs]]\nname = "a"', "has no table [jobs.NAME]"),
        (JOB.replace("jobs", "job"), "unknown key 'job'; did you mean jobs?"),
        (JOB + JOB, "is not valid TOML"),
        (JOB.replace("jobs.a", "jobs.a.b"), "job a: a name with a dot needs quotes"),
        (JOB.replace("command", "comand"), "job a: it has no `command`"),
        (JOB + "cores = 2", "job a: 'cores' is not an option here; did you mean cores_per_task?"),
        ("[jobs.a]\ncommand = 7", "job a: command: 7 is not a list"),
        ('[jobs.a]\ncommand = "ls -l"', '["sh", "-c", "a shell line"]'),
        (JOB + "time_limit = 10", 'job a: time_limit: 10 has no unit; write one like "90s"'),
        (JOB + "mem = 1.5", "job a: mem: 1.5 has no unit"),
        (JOB + 'hold = "false"', "job a: hold: 'false' is no switch"),
        (JOB + "env = { DEBUG = true }", 'job a: env: takes no switch; write "true"'),
        (JOB + "each_line = 0", "job a: each_line: 0 is not text"),
        (JOB + 'time-limit = "1m"\ntime_limit = "2m"', "job a: time_limit is given twice"),
        (JOB + "[defaults]\nretry = 1", "defaults: 'retry' is not an option here; did you mean"),
    ],
)
def test_a_mistake_is_named_with_its_place(path, text, message):
    path.write_text(text)
    with pytest.raises(RefusedError) as refusal:
        Workflow.read(path)
    assert str(refusal.value).startswith(f"{path}: ") and message in str(refusal.value)


def test_a_damaged_file_is_submitted_or_refused(shared, path):
    def submit(path):
        shared.submit_workflow(Workflow.read(path), hold=True)

    assert_reads_or_refuses(submit, path, EXAMPLE[EXAMPLE.index("[defaults]") :])


def test_no_value_of_any_type_crashes_the_reader(shared, path):
    values = '"x"', '""', "-1", "0.5", "nan", "[]", "[1]", '[["x"]]', "{}", "{ x = [] }", "[{}]"
    for option in WorkflowOptions.__annotations__.keys() - {"hold"}:
        for value in values:
            path.write_text(f"{JOB}{option} = {value}")
            try:
                shared.submit_workflow(Workflow.read(path), hold=True)
            except RefusedError as error:
                assert str(error).startswith(f"{path}: job a: "), (option, value)
