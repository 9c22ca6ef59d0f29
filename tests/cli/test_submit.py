"""Job options, from the command line to the task."""

import json
import os

import pytest


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 4, "--grace", "1s")


def output_of(nestor, *words, **options):
    return nestor("logs", nestor.submit("--wait", *words, **options)).stdout


def test_a_record_tells_all_about_a_job(nestor):
    work = "data = bytearray(b'x') * 100_000_000; print('out'); exit('err')"
    record = nestor.json("submit", "--wait", "--name", "big", "python", "-c", work, status=1)
    assert record == nestor.job("1")
    assert (record["id"], record["name"], record["state"]) == ("1", "big", "failed")
    assert (record["exit_code"], record["signal"], record["attempts"]) == (1, None, 1)
    assert record["nodes"] == nestor.json("resources")["nodes"]
    assert record["submitted_at"] <= record["started_at"] <= record["ended_at"]
    assert record["cpu_seconds"] > 0
    assert record["max_rss_bytes"] > 100_000_000
    logs = nestor("logs", 1)
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert nestor("logs", "--stderr", 1).stdout == "err\n"


def test_options_end_at_the_command(nestor):
    assert output_of(nestor, "printf", "%s,", "-n", "--help", "--", "") == "-n,--help,--,,"
    assert output_of(nestor, "-n1", "--", "echo", "--json") == "--json\n"


def test_arguments_and_output_are_exact_bytes(nestor):
    job = nestor.submit("--wait", "printf", rb"%s\0\377\r\n", b"\xff\xfe \x1b")
    assert nestor("logs", job, text=False).stdout == b"\xff\xfe \x1b\0\xff\r\n"


def test_each_task_knows_its_rank(nestor):
    lines = output_of(nestor, "-n", 3, "sh", "-c", "echo $NESTOR_JOB_ID $NESTOR_RANK/$NESTOR_SIZE")
    assert sorted(lines.splitlines()) == ["1 0/3", "1 1/3", "1 2/3"]
    assert output_of(nestor, "-n", 3, "--once", "echo", "alone") == "alone\n"


def test_an_array_is_one_record_with_output_in_order(nestor):
    assert output_of(nestor, "--array", "1-9:2%2", "echo", "n{index}") == "n1\nn3\nn5\nn7\nn9\n"
    assert nestor.job(1)["counts"]["completed"] == 5
    assert [each["index"] for each in nestor.json("status", "--expand", 1)] == [1, 3, 5, 7, 9]
    assert nestor("logs", "--label", "1_7").stdout == "1_7 0: n7\n"


def test_items_reach_the_task_as_text(nestor):
    items = ["two words", "$(touch injected)", "'quoted\"", "{index}"]
    (nestor.cwd / "items").write_bytes("\ufeff".encode() + "\r\n\r\n".join(items).encode())
    assert output_of(nestor, "--each-line", "items", "echo", "{item}").splitlines() == items
    assert not (nestor.cwd / "injected").exists()
    assert (
        output_of(nestor, "--each-line", "-", "printenv", "NESTOR_ITEM", input="a\nb") == "a\nb\n"
    )


def test_a_sweep_comes_back_in_bulk(nestor):
    (nestor.cwd / "sweep.csv").write_text("text;code\nfirst;0\n;0\nthird;3\n")
    script = ["sh", "-c", 'printf %s "$0"; exit $1', "{text}", "{code}"]
    nestor("submit", "--wait", "--each-row", "sweep.csv", *script, status=None)
    rows = [(row["id"], row["exit_code"], row["stdout"]) for row in nestor.json("logs", 1)]
    assert rows == [("1_1", 0, "first"), ("1_2", 0, ""), ("1_3", 3, "third")]


def test_files_for_input_and_output(nestor):
    (work := nestor.cwd / "work").mkdir()
    (work / "in").write_text("data")
    files = ["--input", work / "in", "--output", "out.{index}", "--error", "err"]
    nestor.submit("--wait", "--cwd", "work", "--array", "5", *files, "sh", "-c", "cat; pwd >&2")
    assert (work / "out.5").read_text() == "data"
    assert (work / "err").read_text() == f"{work}\n"


def test_environment_rules(nestor):
    outer = {
        "KEPT": "1",
        "SECRET_A": "2",
        "SLURM_PROCID": "7",
        "SLURM_JOB_ID": "9",
        "PMI_RANK": "3",
    }
    rules = ["--env", "SET=a=b", "--env", "-SECRET_*", "--env", "SLURM_JOB_ID"]
    seen = set(output_of(nestor, *rules, "env", env=outer | {"NESTOR_ITEM": "x"}).splitlines())
    assert {"KEPT=1", "SET=a=b", "SLURM_JOB_ID=9"} <= seen
    assert not {"SECRET_A=2", "SLURM_PROCID=7", "PMI_RANK=3", "NESTOR_ITEM=x"} & seen


def test_a_script_carries_options_and_is_captured(nestor):
    script = nestor.cwd / "job.sh"
    script.write_text('#!/bin/sh\n#NESTOR -n 2 --hold\n#NESTOR --name "from script"\necho $1\n')
    job = nestor.submit("-n", 3, "job.sh", "first")
    script.write_text("#!/bin/sh\necho edited\n")
    nestor("release", job)
    assert nestor.json("wait", job)[0]["name"] == "from script"
    assert nestor("logs", job).stdout == "first\n" * 3


@pytest.mark.parametrize("line", ["--bogus", "-n many", "--name two words", "--name 'open", "-n"])
def test_a_bad_directive_names_its_script(nestor, line):
    (nestor.cwd / "job.sh").write_text(f"#!/bin/sh\n#NESTOR {line}\ntrue\n")
    assert "job.sh" in nestor.refusal("submit", "./job.sh")


def test_options_go_on_top_of_a_jobspec(nestor):
    slot = {"type": "slot", "count": 2, "label": "task", "with": [{"type": "core", "count": 1}]}
    task = {"command": ["sh", "-c", "echo $A$B"], "slot": "task", "count": {"per_slot": 1}}
    system = {"duration": 600, "environment": {"A": "a", "B": "x"}}
    jobspec = {"version": 1, "resources": [slot], "tasks": [task], "attributes": {"system": system}}
    (nestor.cwd / "job.json").write_text(json.dumps(jobspec))
    assert output_of(nestor, "--jobspec", "job.json") == "ax\nax\n"
    assert output_of(nestor, "--jobspec", "job.json", "-n", 1, "--env", "B=b") == "ab\n"


def test_a_key_names_one_job(nestor):
    assert nestor.json("submit", "--key", "k", "true") == {"id": "1", "existed": False}
    again = nestor("submit", "--key", "k", "true")
    assert (again.stdout, "submitted before" in again.stderr) == ("1\n", True)
    assert "key" in nestor.refusal("submit", "--key", "k", "false")


def test_bad_requests_are_refused_and_the_next_good_one_runs(nestor):
    refusals = {
        "-n 5": "5 cores",
        "-N 2": "2 nodes",
        "-g 64": "GPU",
        "--mem 900T": "memory",
        "--mem lots": "lots",
        "-r licence=1": "licence",
        "--requires quantum": "quantum",
        "-n 0": "tasks",
        "-n 99999999999999999999999": "tasks",
        "-g nan": "gpus",
        "-t soon": "soon",
        "--array 9-1": "9-1",
        "--array 1-999999999999": "100,000,000",
        "--each-line missing.txt": "missing.txt",
        "--dependency afterok:99": "99",
        "--dependency someday:1": "someday",
        "--signal NOPE@1s": "NOPE",
        "--begin whenever": "whenever",
        "--jobspec missing.yaml": "missing.yaml",
    }
    for options, cause in refusals.items():
        assert cause.lower() in nestor.refusal("submit", *options.split(), "true").lower(), options
    assert output_of(nestor, "-n", 4, "true") == ""
    assert len(nestor.json("status", "--all")) == 1


@pytest.mark.parametrize(("command", "cure"), [("echo hi", "`sh -c`"), ("job.sh", "put ./")])
def test_a_command_as_sbatch_takes_it_is_answered_with_the_cure(nestor, command, cure):
    (nestor.cwd / "job.sh").touch(0o755)
    assert cure in nestor("run", command, status=127).stderr


def test_a_missing_program_or_directory_is_named(nestor):
    node = nestor.json("resources")["nodes"][0]
    message = nestor("submit", "--wait", "-n", 2, "./absent", status=127).stderr
    assert ("./absent" in message, node in message, message.count("\n")) == (True, True, 1)
    (folder := nestor.cwd / "vanishing").mkdir()
    job = nestor.submit("--hold", "--cwd", folder, "true")
    folder.rmdir()
    nestor("release", job)
    assert "vanishing" in nestor.await_state(job, "failed")["reason"]


def test_a_task_gets_a_usable_temporary_directory(nestor):
    made = output_of(nestor, "mktemp", env={"TMPDIR": str(nestor.cwd / "on-another-node")})
    os.unlink(made.strip())
