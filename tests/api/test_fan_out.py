"""The output of an array that is spread over children."""

from pathlib import Path


def sh(script):
    return ["sh", "-c", script]


def test_output_and_retry_work_as_on_a_flat_array(client):
    items = [f"item {n}" for n in range(1, 41)]
    script = 'echo "$NESTOR_JOB_ID $NESTOR_ITEM"; test {index} != 7 -o -e mended || exit 3'
    job = client.submit(sh(script), items=items, fan_out="2x2")
    expected = "".join(f"1 {item}\n" for item in items).encode()
    assert b"".join(output.data for output in client.logs(job, follow=True)) == expected
    client.wait_all()
    assert job.stdout() == expected
    (failed,) = client.status(job, expand=True, state="failed")
    assert (failed.id, failed.exit_code, failed.item) == ("1_7", 3, "item 7")
    assert [len(child["children"]) for child in client.tree()["children"]] == [2, 2]
    assert client.counts()["children"] == []
    Path("mended").touch()
    assert client.retry(job) == ["1"]
    assert job.wait().counts["completed"] == 40
