"""start, stop and resume: exit statuses, and work that spans several lives of an instance."""

import signal

import pytest


def script(text):
    return ["--", "sh", "-c", text]


@pytest.mark.parametrize(
    ("options", "command", "status"),
    [
        ("", "true", 0),
        ("", "nestor submit true", 0),
        ("", "nestor submit false", 1),
        ("--ignore-failures", "nestor submit false", 0),
        ("", "nestor submit false; exit 7", 7),
        ("", "kill -9 $$", 137),
        ("", "nestor submit --hold true", 1),
        ("", "nestor cancel $(nestor submit --hold true)", 0),
        ("", "nestor submit sleep 1000; nestor stop", 75),
        ("--time-limit 2s", "nestor submit sleep 1000; exit 7", 75),
    ],
)
def test_exit_status(nestor, options, command, status):
    nestor("start", *options.split(), *script(command), status=status)


def test_start_waits_for_jobs_and_the_jobs_that_they_submit(nestor):
    result = nestor("start", *script("nestor submit nestor submit touch done"))
    assert (result.stdout, result.stderr) == ("1\n", "")
    assert (nestor.cwd / "done").exists()


def test_the_default_command_is_a_shell(nestor):
    result = nestor("start", input="nestor run echo hi </dev/null\n", env={"SHELL": "/bin/sh"})
    assert result.stdout == "hi\n"


def test_a_missing_command_is_one_line(nestor):
    result = nestor("start", "./absent", status=None)
    assert result.returncode in (2, 127)
    assert ("./absent" in result.stderr, result.stderr.count("\n")) == (True, 1)


def test_start_inside_an_instance_points_to_batch(nestor):
    assert "batch" in nestor.refusal("start", "true", env={"NESTOR_URI": nestor.start()})


def test_a_second_leader_is_kept_out(nestor):
    nestor.start("--state-dir", "state")
    for words in "start --state-dir state true", "resume state", "resume --detach state":
        assert "state" in nestor.refusal(*words.split())
    nestor("--uri", "state", "run", "true")


def test_several_instances_have_to_be_told_apart(nestor):
    first, second = nestor.start(), nestor.start()
    assert "--uri" in nestor.refusal("submit", "true")
    nestor.submit("true", env={"NESTOR_URI": first})
    assert nestor.json("status", "--uri", second, env={"NESTOR_URI": first}) == []
    nestor("--uri", second, "stop")
    assert len(nestor.json("status")) == 1


def test_a_state_directory_may_have_any_name(nestor):
    state = nestor.cwd / ("long " * 40) / "é?#%20'"
    nestor("start", "--state-dir", state, *script("nestor submit echo hi"))
    assert nestor("--uri", state, "logs", 1).stdout == "hi\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_stops_the_instance_resumably(nestor, gate, number):
    start = nestor.spawn("start", "nestor", "submit", *gate.command)
    nestor.await_state(start.stdout.readline().strip(), "running")
    start.send_signal(number)
    assert start.wait() == 75
    assert nestor.job(1)["state"] == "pending"
    gate.open()
    nestor("resume")
    assert [job["state"] for job in nestor.json("status")] == ["completed"]


def test_two_restarts_in_mid_workflow(nestor):
    nestor.start("--cores", 2, "--resource", "licence=3")
    for step in 1, 2, 3:
        after = ["--dependency", f"afterok:{step - 1}"] if step > 1 else []
        work = f"until [ -e go{step} ]; do sleep 0.05; done; echo {step} >> steps"
        nestor.submit(*after, "sh", "-c", work)
    for step in 1, 2:
        (nestor.cwd / f"go{step}").touch()
        nestor.await_state(step + 1, "running")
        nestor("stop")
        nestor.resume("--cores", 2)
        assert nestor.submit("true") == str(3 + step)
    assert nestor.json("resources")["total"]["licence"] == 3
    (nestor.cwd / "go3").touch()
    nestor("wait", "--all")
    assert (nestor.cwd / "steps").read_text() == "1\n2\n3\n"


def test_a_command_that_runs_again_submits_nothing_twice(nestor):
    submit = "nestor submit sh -c 'echo ran >> runs'"
    first = nestor("start", "--state-dir", "state", *script(f"{submit}; {submit}"))
    again = nestor("start", "--state-dir", "state", *script(f"{submit}; {submit}; {submit}"))
    assert (first.stdout, again.stdout) == ("1\n2\n", "1\n2\n3\n")
    assert again.stderr.count("submitted before") == 2
    assert (nestor.cwd / "runs").read_text() == "ran\n" * 3


def test_resume_runs_the_command_again_only_if_it_was_cut_off(nestor, gate):
    start = nestor.spawn("start", *script(f"nestor submit true; {gate.script}; echo end"))
    assert start.stdout.readline() == "1\n"
    start.terminate()
    assert start.wait() == 75
    gate.open()
    assert nestor("resume").stdout == "1\nend\n"
    assert nestor("resume").stdout == ""


def test_work_that_no_longer_fits_stays_pending(nestor, gate):
    nestor.start("--cores", 4)
    job = nestor.submit("-n", 4, *gate.command)
    nestor("stop")
    gate.open()
    nestor("resume", "--cores", 1, status=1)
    assert nestor.job(job)["state"] == "pending"
    nestor("resume", "--cores", 4)
