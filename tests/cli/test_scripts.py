"""Scripts as users save them: why one does not start, what it finds, and what it leaves behind."""

import os

import pytest


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 4, "--grace", "1s")


def save(path, text, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)


def test_a_failure_to_start_names_its_cause(nestor):
    causes = {
        "#!/bin/sh\r\ntrue\r\n": "Windows line ends",
        "#!/usr/bin/env python3\r\n": "Windows line ends",
        "#!/opt/gone/python -u\n": "interpreter '/opt/gone/python' does not exist",
        "#!/usr/bin/env no-such-language\n": "interpreter 'no-such-language' is not on PATH",
        "#!/etc/passwd\n": "interpreter '/etc/passwd' cannot be run",
        "\ufeff#!/bin/sh\n": "byte order mark",
        "true\n": "a first line such as #!/bin/sh",
        "\x7fELF\x02\x01\x01" + "\0" * 64: "another processor",
    }
    for text, cause in causes.items():
        save(nestor.cwd / "job", text)
        assert cause in nestor.json("submit", "--wait", "./job", status=None)["reason"], text
    save(nestor.cwd / "job", "#!/bin/sh\n", mode=0o644)
    os.symlink("nowhere", nestor.cwd / "link")
    for program, cause in {"./job": "chmod +x", "/tmp": "a directory", "./link": "nowhere"}.items():
        assert cause in nestor("run", program, status=None).stderr


def test_an_instances_own_command_is_explained_too(nestor):
    save(nestor.cwd / "job", "#!/bin/sh\r\n")
    assert "Windows" in nestor("start", "--state-dir", "other", "./job", status=127).stderr


def test_a_captured_script_from_windows_runs_as_a_clean_one(nestor):
    save(nestor.cwd / "job", "\ufeff#!/bin/sh\r\n#NESTOR -t 5m\r\necho hi\r\n")
    assert nestor("run", "./job", text=False).stdout == b"hi\n"


@pytest.mark.parametrize(
    "verb", ["submit", "submit --array 1-9", "submit --array 1-2 --fan-out 2", "batch"]
)
def test_a_captured_script_finds_its_neighbours_even_after_an_edit(nestor, verb):
    save(nestor.cwd / "code/settings", "found")
    script = '#!/bin/bash\n#NESTOR --hold\ncat "$(dirname "${BASH_SOURCE[0]}")/settings"\n'
    save(nestor.cwd / "code/job.sh", script)
    job = nestor(*verb.split(), "code/job.sh").stdout.strip()
    save(nestor.cwd / "code/job.sh", "#!/bin/sh\necho edited\n")
    nestor("release", job)
    nestor("wait", job)
    assert set(nestor("logs", job).stdout.split("found")) == {""}
    assert nestor("logs", job).stdout
    assert sorted(os.listdir(nestor.cwd / "code")) == ["job.sh", "settings"]


def test_a_linked_python_script_imports_from_where_it_really_is(nestor):
    save(nestor.cwd / "code/helper.py", "print('imported')")
    save(nestor.cwd / "code/main.py", "#!/usr/bin/env python3\n#NESTOR -t 5m\nimport helper\n")
    os.symlink("code/main.py", nestor.cwd / "main")
    assert nestor("run", "./main").stdout == "imported\n"


def test_a_captured_script_runs_when_its_folder_is_gone(nestor):
    save(nestor.cwd / "code/job.sh", "#!/bin/sh\n#NESTOR --hold\necho ran\n")
    job = nestor.submit("code/job.sh")
    os.rename(nestor.cwd / "code", nestor.cwd / "moved")
    nestor("release", job)
    nestor("wait", job)
    assert nestor("logs", job).stdout == "ran\n"


def test_a_run_in_its_own_directory_takes_the_program_from_there_or_from_here(nestor):
    save(nestor.cwd / "app", '#!/bin/sh\necho shared in "${PWD##*/}"\n')
    save(nestor.cwd / "run2/app", "#!/bin/sh\necho own\n")
    job = nestor.submit("--wait", "--array", "1-2", "--cwd", "run{index}", "./app")
    assert nestor("logs", job).stdout == "shared in run1\nown\n"


def test_killed_background_work_shows_in_the_status(nestor):
    (nestor.cwd / "tasks").write_text("true\nsleep 600 &\n")
    said = nestor("submit", "--wait", "--commands", "tasks").stderr
    assert "in element 2 its background processes were killed (sleep)" in said
    quiet, noted = nestor.json("status", "--expand", 1)
    assert (quiet["reason"], noted["state"]) == (None, "completed")
    assert "background" in noted["reason"]
    assert "background" in nestor("status").stdout


def test_a_process_that_is_about_to_end_is_not_killed(nestor):
    done = nestor("run", "bash", "-c", "exec > >(tee copy); echo words")
    assert (done.stdout, done.stderr, (nestor.cwd / "copy").read_text()) == (
        "words\n",
        "",
        "words\n",
    )


def test_each_line_of_a_file_of_commands_is_run_by_bash(nestor):
    (nestor.cwd / "tasks.txt").write_text("# title\necho {1..3} | tr -d ' '\n\n[[ a == b ]]\n")
    nestor("submit", "--wait", "--commands", "tasks.txt", status=1)
    found = [(e["id"], e["name"], e["state"], e["stdout"]) for e in nestor.json("logs", 1)]
    assert found == [("1_2", "tasks.txt", "completed", "123\n"), ("1_4", "tasks.txt", "failed", "")]


def test_a_dry_run_shows_each_run_and_submits_nothing(nestor):
    (nestor.cwd / "rows.csv").write_text("file,cores\nmy data,2\nb,1\n")
    words = [
        "--each-row",
        "rows.csv",
        "-c",
        "{cores}",
        "-t",
        5,
        "-o",
        "out/{index}",
        "wc",
        "{file}",
    ]
    shown = nestor("submit", "--dry-run", "--array", 1, *words)
    assert shown.stdout.splitlines() == [
        "wc[1]: wc 'my data'",
        f"    -n 1 -c 2 -t 5m --cwd {nestor.cwd} -o out/1",
    ]
    (nestor.cwd / "flow.toml").write_text('[jobs.a]\ncommands = "rows.csv"\n')
    runs = nestor.json("submit", "--dry-run", "--workflow", "flow.toml")
    assert [(run["name"], run["index"]) for run in runs] == [("a", 1), ("a", 2), ("a", 3)]
    assert (nestor.json("status", "--all"), (nestor.cwd / "out").exists()) == ([], False)
