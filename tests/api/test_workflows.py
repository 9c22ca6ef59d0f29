import asyncio
import random
from pathlib import Path

import pytest

from nestor.api import AsyncClient, RefusedError, Workflow, connect, start
from nestor.protocol import limits
from nestor.simulator import After, Trace, simulate
from support.scheduling import flat
from support.traces import job
from support.waiting import Gate


def note(name, then="true"):
    return ["sh", "-c", f"echo {name} >> order; {then}"]


def noted():
    return Path("order").read_text().split()


def ends(client, jobs):
    return {name: s.state for name, s in zip(jobs, client.wait(*jobs.values()), strict=True)}


def flow_of(**dependencies):
    flow = Workflow()
    for name, dependency in dependencies.items():
        flow.add(name, note(name), dependency=dependency)
    return flow


@pytest.fixture
def one_core(nestor, monkeypatch):
    """A client of an instance on which the order of the queue is the order of events."""
    monkeypatch.chdir(nestor.cwd)
    with connect(nestor.start("--cores", 1, "--grace", "1s")) as client:
        yield client


def test_every_kind_of_dependency_by_name_and_by_id(client):
    earlier = client.submit(["true"])
    flow = Workflow(time_limit="1m")
    flow.add("cleanup", ["true"], dependency="afterany:bad:good")
    flow.add("good", ["true"], dependency=[earlier, f"afterok:{earlier}"])
    flow.add("bad", ["false"])
    flow.add("fallback", ["true"], dependency="afternotok:bad,afterstart:good")
    flow.add("doomed", ["true"], dependency=["good", "bad"])
    array = flow.add("1st", ["test", "{item}", "!=", "c"], items=iter("abc"))
    flow.add("pairs", ["true"], array="1-2", dependency=f"aftercorr:{array}")
    flow.add("some", ["true"], dependency="1st_[1-2]")
    flow.add("third", ["true"], dependency="1st_3")
    jobs = client.submit_workflow(flow)
    assert list(jobs)[:3] == ["cleanup", "good", "bad"]
    assert {name: state for name, state in ends(client, jobs).items() if state != "completed"} == {
        "bad": "failed",
        "doomed": "cancelled",
        "1st": "failed",
        "third": "cancelled",
    }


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


def test_a_refused_workflow_leaves_nothing(client):
    client.submit(["true"], key="taken").wait()
    for options, message in [
        ({"dependency": "last"}, "last -> last"),
        ({"dependency": "frist"}, "job last: .* no job 'frist' to depend on; did you mean first"),
        ({"dependency": "FIRST"}, "did you mean first"),
        ({"dependency": ""}, "no job '' to depend on"),
        ({"dependency": "later:first"}, "job last: 'later:first' is not a dependency"),
        ({"dependency": "first_2"}, "job last: first has no element 2"),
        ({"dependency": "aftercorr:first", "array": 2}, "job last: aftercorr:first needs two"),
        ({"dependency": "afterok:2"}, "afterok:2 names no job"),  # though `first` would get that id
        ({"dependency": "afterok:1_1"}, "names no element"),
        ({"tasks": 5}, "job last: the job can never run here"),
        ({"retries": -1}, "job last: retries must be at least 0"),
        ({"estimate": "soon"}, "job last: estimate: "),
        ({"key": "taken"}, "the key 'taken' is job 1"),
    ]:
        flow = flow_of(first=None)
        flow.add("last", ["true"], **options)
        with pytest.raises(RefusedError, match=message):
            client.submit_workflow(flow)
    assert [status.id for status in client.status(all=True)] == ["1"]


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


def test_the_limits(client, monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_JOBS", 3)
    monkeypatch.setattr(limits, "WORKFLOW_DEPENDENCIES", 2)
    flow = flow_of(a=None, b="a", c="a,b")
    with pytest.raises(RefusedError, match="at most 3 jobs"):
        flow.add("d", ["true"])
    with pytest.raises(RefusedError, match="at most 2 dependencies"):
        client.submit_workflow(flow)


def test_a_chain_deeper_than_the_stack_is_taken_in_whole(client):
    flow = Workflow()
    for number in range(3000):
        flow.add(f"j{number}", ["true"], dependency=f"j{number + 1}")
    flow.add("j3000", ["true"], hold=True)
    jobs = client.submit_workflow(flow)
    assert [int(each.id) for each in jobs.values()] == list(range(3001, 0, -1))
    assert jobs["j0"].status().reason == "waiting for dependency afterok:3000"


def test_a_key_finds_the_jobs_again_and_the_async_client_does_the_same(client):
    flow = flow_of(b="a", a=None)

    async def submit():
        async with await AsyncClient.connect(client.uri) as other:
            return await other.submit_workflow(flow, key="run-1")

    first, again = asyncio.run(submit()), client.submit_workflow(flow, key="run-1")
    assert [(each.id, each.existed) for each in first.values()] == [("2", False), ("1", False)]
    assert [(each.id, each.existed) for each in again.values()] == [("2", True), ("1", True)]


def test_a_continued_instance_runs_only_what_changed_and_what_follows_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flow):
        with start(cores=1, state_dir="state") as client:
            jobs = client.submit_workflow(flow)
        return {name for name, each in jobs.items() if not each.existed}

    assert run(flow_of(a=None, b="a", c="b", x="a", y="a,x")) == set("abcxy")
    edited = flow_of(new=None, y="x,a", x="a", c="b", a=None)
    edited.add("b", note("b2"), dependency="a")
    assert run(edited) == {"new", "b", "c"}
    assert run(edited) == set()
    assert noted() == ["a", "b", "x", "c", "y", "b2", "new", "c"]


@pytest.mark.parametrize(("seed", "cores"), [(1, 1), (2, 2)])
def test_an_instance_runs_any_graph_as_the_simulator_does(nestor, wait_until, seed, cores):
    rng = random.Random(seed)
    flow, simulated, gates = Workflow(), [], {}
    for number in rng.sample(range(14), 14):
        parents = [f"j{n}" for n in rng.sample(range(number), min(number, rng.randrange(3)))]
        name, seconds = f"j{number}", rng.uniform(1e3, 1e4)
        gates[name] = Gate(nestor.cwd / name)
        flow.add(name, gates[name].command, dependency=parents, time_limit=seconds)
        simulated.append(job(name, 0, seconds, after=tuple(map(After, parents))))
    outcomes = simulate(Trace("", flat(cores=cores), simulated, is_workflow=True)).outcomes
    with connect(nestor.start("--cores", cores)) as client:
        jobs = client.submit_workflow(flow)
        for ending in sorted(outcomes, key=lambda each: each.ended_at):
            due = {e.job.id for e in outcomes if e.started_at < ending.ended_at <= e.ended_at}
            wait_until(lambda due=due: {s.name for s in client.status(state="running")} == due)
            gates[ending.job.id].open()
            jobs[ending.job.id].wait()


def test_successors_go_ahead_of_later_jobs_that_would_stand_by(one_core, gate):
    one_core.submit(["sh", "-c", "true"], array=20).wait()  # so that such jobs are known as short
    one_core.submit(gate.command, time_limit="1h")
    one_core.submit(note("before"), array=10)
    one_core.submit_workflow(flow_of(a=None, b="a", c="b", d="c"))
    one_core.submit(note("later"), array=30)
    gate.open()
    one_core.wait_all()
    assert noted() == ["before"] * 10 + list("abcd") + ["later"] * 30


def test_the_order_outlasts_a_retry_and_a_resume(nestor, one_core, gate):
    flow = Workflow()
    flow.add("side", note("side"), dependency="first", time_limit="1m")
    flow.add("first", note("first", "test -e mended"))
    flow.add("long", note("long"), dependency="first", time_limit="1h")
    jobs = one_core.submit_workflow(flow)
    assert ends(one_core, jobs) == {"side": "cancelled", "first": "failed", "long": "cancelled"}
    blocker = one_core.submit(gate.command, priority=1)
    one_core.submit(note("later"))
    nestor.await_state(blocker.id, "running")
    Path("mended").touch()
    one_core.retry(jobs["first"])
    one_core.stop()
    gate.open()
    nestor("resume", "--cores", 1)
    assert noted() == ["first", "first", "long", "side", "later"]
