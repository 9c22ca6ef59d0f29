import asyncio

import pytest

from nestor.api import AsyncClient, RefusedError, Workflow


def flow_of(**dependencies):
    flow = Workflow()
    for name, dependency in dependencies.items():
        flow.add(name, ["true"], dependency=dependency)
    return flow


def test_a_jobs_options_lie_over_the_submissions_and_those_over_the_defaults(client):
    held = client.submit(["true"], hold=True)
    show = ["sh", "-c", "echo $A$B$C $NESTOR_SIZE"]
    flow = Workflow(env={"A": 1, "B": 1, "C": 1}, tasks=3, name="night")
    flow.add("plain", show)
    flow.add("own", show, env=["C=3"], tasks=1, dependency="plain")
    jobs = client.submit_workflow(flow, env={"B": 2, "C": 2}, tasks=2, dependency=held)
    assert [(status.name, status.reason) for status in client.status(name="night/*")] == [
        ("night/plain", "waiting for dependency afterok:1"),
        ("night/own", "waiting for dependency afterok:1 and 1 more"),
    ]
    client.release(held)
    client.wait(*jobs.values())
    assert [each.stdout() for each in jobs.values()] == [b"122 2\n" * 2, b"123 1\n"]


@pytest.mark.parametrize(
    ("name", "command", "options", "message"),
    [
        ("a", ["true"], {}, "two jobs are called 'a'"),
        ("12_3", ["true"], {}, "looks like a job's id"),
        ("b:c", ["true"], {}, "cannot stand in a dependency"),
        (["true"], "b", {}, "cannot name a job"),
        ("b", "sleep 1", {}, "job b: .* is not a list of words"),
        ("b", [], {}, "job b: it has no `command`"),
        ("b", ["true"], {"retry": 1}, "job b: .* did you mean retries"),
        ("b", ["true"], {"after": "a"}, "job b: .* did you mean dependency"),
    ],
)
def test_a_mistake_shows_where_the_job_is_added(name, command, options, message):
    with pytest.raises(RefusedError, match=message):
        flow_of(a=None).add(name, command, **options)


def test_a_key_finds_the_jobs_again_and_the_async_client_does_the_same(client):
    flow = flow_of(b="a", a=None)

    async def submit():
        async with await AsyncClient.connect(client.uri) as other:
            return await other.submit_workflow(flow, key="run-1")

    first, again = asyncio.run(submit()), client.submit_workflow(flow, key="run-1")
    assert [(each.id, each.existed) for each in first.values()] == [("2", False), ("1", False)]
    assert [(each.id, each.existed) for each in again.values()] == [("2", True), ("1", True)]
