import asyncio

import pytest

from nestor.api import AsyncClient, RefusedError


async def test_coroutines_share_a_client(tmp_path):
    async def echo(number):
        job = await client.submit(["echo", number])
        await job.wait()
        return int(await job.stdout())

    async with await AsyncClient.start(state_dir=tmp_path / "state", cores=4) as client:
        assert await asyncio.gather(*map(echo, range(50))) == list(range(50))
        last = await client.submit(["true"])
    assert client.exit_status == 0
    assert (await last.status()).state == "completed"
    await client.close()


async def test_streams(shared):
    async with await AsyncClient.connect(shared.uri) as other:
        jobs = await other.submit_many([["echo", "a"], ["false"]])
        ended = {status.id: status.state async for status in other.as_completed(jobs)}
        assert ended == {jobs[0].id: "completed", jobs[1].id: "failed"}
        assert [output.data async for output in other.logs(jobs[0])] == [b"a\n"]
        assert [event.kind async for event in other.events(jobs[1])][-1] == "failed"
        with pytest.raises(RefusedError):
            await other.submit(["true"], tasks=99)


async def test_a_cancelled_wait_leaves_the_client_usable(shared):
    async with await AsyncClient.connect(shared.uri) as other:
        job = await other.submit(["true"], hold=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job.wait(), 0.01)
        await other.release(job)
        assert (await job.wait()).state == "completed"
