"""What a submit warns of, refuses and would run. No instance is needed."""

import warnings

import pytest

from nestor.api import RefusedError
from nestor.api._submit.preview import preview

ROWS = {"each_row": "sweep.csv"}
LINES = {"each_line": "list"}
RANGE = {"array": "1-3"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sweep.csv").write_text("Alpha,cores,wall\n0.5,2,90\n1.5,4.0,1:00:00\n")
    (tmp_path / "list").write_text("a\nb c\nd\n")


def warnings_of(*command, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(preview(command, options))
    return [str(each.message) for each in caught]


def runs(*command, **options):
    return list(preview(command, options))


@pytest.mark.parametrize(
    ("command", "options", "advice"),
    [
        (["echo", "{alpha}"], ROWS, "did you mean {Alpha}?"),
        (["echo", "{ index }"], RANGE, "did you mean {index}?"),
        (["echo", "{i}"], RANGE, "did you mean {index}?"),
        (["sh", "-c", "echo {indx} > x"], RANGE, "did you mean {index}?"),
        (
            ["echo", "{Alpha}", "{gamma}"],
            ROWS,
            "the placeholders here are {index}, {item}, {Alpha}",
        ),
        (["echo", "{index:3}"], RANGE, "like :03d"),
        (["echo", "{}"], LINES, "write {item}"),
        (["echo", "{.}"], LINES, "did you mean {item}?"),
        (["echo", "in_%a.dat"], RANGE, "write {index}"),
        (["echo", "{index}"], {}, "is no array"),
        (["echo", "run{id}"], {}, "$NESTOR_JOB_ID"),
        (["sh", "-c", "echo ${index}"], RANGE, "drop the $"),
        (["gzip"], LINES, "write {item}"),
        (["sh", "-c", "wc -l {item}"], LINES, "write {item:q}"),
        (["true"], {"output": "%j.out"}, "write {id}"),
        (["true"], {"output": "%3a.out", **RANGE}, "write {index:03d}"),
        (["true"], {"output": "{index}.out"}, "is no array"),
        (["true"], {"output": "$SCRATCH/a"}, "$SCRATCH stays"),
        (["true"], {"output": "-"}, "a file called -"),
        (["true"], {"cwd": "run{idx}", **RANGE}, "did you mean {index}?"),
        (["true"], {"array": "001-100"}, "{index:03d}"),
        (["true"], {"output": "all", "fan_out": 2, **RANGE}, "without --fan-out"),
        (["echo", "$SLURM_ARRAY_TASK_ID"], RANGE, "$NESTOR_ARRAY_INDEX"),
        (["srun", "hostname"], {}, "a new allocation"),
    ],
)
def test_a_near_miss_is_answered_with_the_right_form(command, options, advice):
    (message,) = warnings_of(*command, **options)
    assert advice in message


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (["awk", "{print $1}", "{item}"], LINES),
        (["awk", "{print}", "{item}"], LINES),
        (["find", ".", "-exec", "rm", "{}", ";"], RANGE),
        (["python", "-c", "d = {}; print(f'{id} {x}', {index})"], RANGE),
        (["jq", "{index: .n}", "{item}"], LINES),
        (["date", "+%a"], RANGE),
        (["bash", "-c", 'Alpha=$1; echo "${Alpha}"', "-", "{Alpha}"], ROWS),
        (["sh", "-c", 'wc -l "$NESTOR_ITEM"'], LINES),
        (["sh", "-c", "wc -l {item:q} '{item}'"], LINES),
        (["bash", "-c", "{item}"], LINES),
        (["echo", "{{index}}", "{index}"], RANGE),
        (["echo", '{"a": 1}', "x{1,2}"], {}),
        (["true"], {"output": "100%/{id}.{attempt}"}),
        (["sh", "-c", "echo $SLURM_JOB_ID"], {"env": ["SLURM_JOB_ID=5"]}),
    ],
)
def test_what_is_meant_as_it_stands_gets_no_warning(command, options):
    assert warnings_of(*command, **options) == []


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("#SBATCH --array=1-3\n#SBATCH -t 10\ntrue", "#SBATCH lines (--array, -t)"),
        ("#PBS -l ncpus=4\ntrue", "#PBS lines (-l)"),
        ("#BSUB -n 4\ntrue", "#BSUB lines"),
        ("#$ -t 1-10\ntrue", "#$ lines"),
        ("true\n#NESTOR -n 2", "line 3 is not read as options, as it stands below"),
        ("# nestor -n 2\ntrue", "#NESTOR exactly"),
        ("#NESTOR -n 2\ntrue", "only the `nestor` command reads those"),
        ("cd $PBS_O_WORKDIR", "$PWD for PBS_O_WORKDIR"),
        ("echo ${SLURM_CPUS_PER_TASK:-1}", "$OMP_NUM_THREADS for SLURM_CPUS_PER_TASK"),
        ("srun ./app", "a new allocation"),
        ("echo a\r\necho b\r", "Windows line ends"),
        ("./app {index}", "not replaced inside job.sh"),
    ],
)
@pytest.mark.parametrize("command", [["./job.sh"], ["bash", "job.sh"]])
def test_what_a_script_will_not_get_is_named_once(tmp_path, command, text, advice):
    (tmp_path / "job.sh").write_bytes(f"#!/bin/bash\n{text}\n".encode())
    (message,) = warnings_of(*command, **RANGE)
    assert advice in message


def test_comments_and_the_scripts_own_variables_get_no_warning(tmp_path):
    text = "#!/bin/sh\n##SBATCH -n 2\n# srun $SLURM_JOB_ID\nSLURM_X=1\necho $SLURM_X\n"
    (tmp_path / "job.sh").write_text(text)
    assert warnings_of("./job.sh") == []


def test_a_variable_is_found_in_python_too(tmp_path):
    (tmp_path / "job.py").write_text("import os\nos.environ.get('SLURM_ARRAY_TASK_ID', 0)\n")
    (message,) = warnings_of("python3", "-u", "job.py", **RANGE)
    assert "job.py reads SLURM_ARRAY_TASK_ID" in message


def test_lines_that_look_like_comments_are_run_and_named(tmp_path):
    (tmp_path / "list").write_text("#ff0000\nblue\n")
    assert "even the 1 that begin with #" in warnings_of("echo", "{item}", **LINES)[0]


def test_commands_are_numbered_by_their_lines(tmp_path):
    text = "\ufeff#!/bin/bash\r\n\r\necho {index} # one\r\n  # not this\r\nls \\\r\n -l\r\npwd"
    (tmp_path / "tasks").write_bytes(text.encode())
    found = {run["index"]: run["command"][-1] for run in runs(each_command="tasks")}
    assert found == {3: "echo {index} # one", 5: "ls  -l", 7: "pwd"}
    assert [run["index"] for run in runs(each_command="tasks", array="4-7")] == [5, 7]


def test_a_line_that_only_sets_up_is_named(tmp_path):
    (tmp_path / "tasks").write_text("cd a && ls\nmodule load lammps\nlmp\n")
    (message,) = warnings_of(each_command="tasks")
    assert "line 2 has no effect on the others" in message


def test_an_array_selects_among_lines():
    chosen = runs("echo", "{item}", array="1,3", **LINES)
    assert [(run["index"], run["command"][1]) for run in chosen] == [(1, "a"), (3, "d")]


def test_a_row_gives_resources_a_directory_and_variables(tmp_path):
    options = {"cores_per_task": "{cores}", "time_limit": "{wall}", "mem": "{cores}G"}
    options |= {"cwd": "run{index:02d}", "env": ["A={Alpha}"], "output": "{id}.log"}
    first, second = runs("./simulate", "{Alpha}", name="a{Alpha}", **options, **ROWS)
    assert first["resources"] == {"tasks": 1, "cores_per_task": 2, "memory_per_node": 2 * 2**30}
    assert (first["time_limit"], second["time_limit"]) == (5400, 3600)
    assert (second["name"], second["env"]) == ("a1.5", {"A": "1.5"})
    assert second["output"] == f"{tmp_path}/run02/{{id}}.log"


def test_a_tilde_is_the_home_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (run, *_) = runs("~/app", "{item}", cwd="~", output="~/{index}", each_line="~/list")
    assert [run["command"][0], run["cwd"], run["output"]] == [
        f"{tmp_path}{rest}" for rest in ("/app", "", "/1")
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"array": "0-2", **LINES}, "go from 1 to 3"),
        ({"array": "2,9", **LINES}, "index 9"),
        ({"output": "{Alpha:03d}", **ROWS}, "element 1: {Alpha:03d} cannot format '0.5'"),
        ({"cores_per_task": "{Alpha}", **ROWS}, "element 1: cores per task: '0.5' is not a count"),
        ({"cores_per_task": "{cpus}", **ROWS}, "{cpus} is no placeholder; the array has"),
        ({"mem": "{cores}", **ROWS}, "needs a unit"),
        ({"time_limit": "{wall}"}, "only an array"),
        ({"output": "logs/"}, "is a directory"),
        ({"output": "."}, "is a directory"),
        ({"output": "list", "input": "./list"}, "overwrite the input"),
        ({"output": "~nobody-here/a"}, "nobody's home"),
        ({"open_mode": "add"}, "append or truncate"),
        ({"each_command": "list"}, "no COMMAND"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, cause):
    with pytest.raises(RefusedError) as refusal:
        runs("echo", "{item}", **options)
    assert cause in str(refusal.value)
