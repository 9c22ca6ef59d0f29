"""Ordinary requests that could crash a leader, or be acknowledged and then lost."""

import os
import signal
from pathlib import Path

import pytest

from nestor.api import RefusedError, connect


def test_a_retry_of_an_ended_instance_is_checked_too(client):
    client.submit(["false"]).wait()
    client.stop()
    with connect(client.uri) as ended:
        with pytest.raises(RefusedError, match="at least 1"):
            ended.retry(1, cores_per_task=-1)
        assert ended.job(1).status().state == "failed"


def test_text_that_is_not_utf8_is_recorded(client):
    client.drain(client.info()["nodes"], os.fsdecode(b"caf\xe9"))
    assert any(event.detail.endswith("caf?") for event in client.events())
    assert client.info()["epoch"] == 1


def test_a_job_that_kills_its_launcher_fails_in_the_end(client):
    status = client.submit(["sh", "-c", "kill -9 $PPID; sleep 1000"]).wait()
    assert (status.state, status.attempts) == ("failed", 5)


def test_a_retry_while_the_cancelled_attempt_is_dying_runs_the_job_again(client, wait_until):
    script = "test -e began && exit; trap '' TERM; touch began; sleep 1000"
    job = client.submit(["sh", "-c", script])
    wait_until(Path("began").exists)
    job.cancel()
    client.retry(job, state="cancelled")
    assert job.wait().state == "completed"


def test_a_fallback_that_has_started_outlives_a_retry_of_its_target(client, wait_until):
    first = client.submit(["test", "-e", "mended"])
    waits = ["sh", "-c", "until test -e go; do sleep 0.05; done"]
    fallback = client.submit(waits, dependency=f"afternotok:{first}")
    wait_until(lambda: fallback.status().state == "running")
    Path("mended").touch()
    client.retry(first)
    assert first.wait().state == "completed"
    os.kill(client.info()["pid"], signal.SIGKILL)
    Path("go").touch()
    assert fallback.wait().state == "completed"


def test_the_launchers_own_streams_cannot_be_named(client):
    with pytest.raises(RefusedError, match="not the job's"):
        client.submit(["true"], output="/dev/stdout")


def test_a_name_that_is_not_utf8_is_refused(client):
    with pytest.raises(RefusedError, match="UTF-8"):
        client.submit(["true"], name=os.fsdecode(b"caf\xe9"))


def test_a_damaged_owner_record_is_named(nestor):
    nestor("start", "--state-dir", "state", "--", "true")
    (nestor.cwd / "state/owner/1").write_text("junk")
    assert "owner/1 is damaged" in nestor("--uri", "state", "status", status=2).stderr
