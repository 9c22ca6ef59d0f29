"""An array whose rows ask for different resources."""

from nestor.simulator import read_report, read_trace

CORES = ["sh", "-c", "echo $NESTOR_CORES | tr , '\\n' | wc -l"]


def rows(**columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def test_each_row_gets_what_it_asks_for(client):
    items = rows(cores=[1, 4, 2, 1], wall=["1h", "2h", "1h", "1h"])
    job = client.submit(CORES, items=items, cores_per_task="{cores}", time_limit="{wall}")
    assert job.wait().state == "completed"
    assert job.stdout().split() == [b"1", b"4", b"2", b"1"]
    assert [each.time_limit / 3600 for each in client.status(job, expand=True)] == [1, 2, 1, 1]
    assert sorted(each.runs for each in read_report(client.uri).requests) == [1, 3]
    shapes = [each.demand.shape for each in read_trace(client.uri).jobs]
    assert [shape.cores_per_task for shape in shapes] == [1, 4, 2, 1]
