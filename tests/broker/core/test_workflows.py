"""Workflows: how they are taken in, and the order in which their jobs run."""

import random

import pytest

from nestor.api import RefusedError, Workflow
from nestor.protocol import limits
from nestor.simulator import After, Trace, simulate
from support.scheduling import flat
from support.traces import job


def flow_of(**dependencies):
    flow = Workflow()
    for name, dependency in dependencies.items():
        flow.add(name, ["true", name], dependency=dependency)
    return flow


def order(cluster):
    """The names that were given to the programs that have started."""
    return [task.argv[1] for task in cluster.tasks() if task.argv[0] != "sleep" and task.argv[1:]]


def ends(client, jobs):
    return {name: s.state for name, s in zip(jobs, client.wait(*jobs.values()), strict=True)}


def test_every_kind_of_dependency_by_name_and_by_id(client):
    earlier = client.submit(["true"])
    flow = Workflow(time_limit="1m")
    flow.add("cleanup", ["true"], dependency="afterany:bad:good")
    flow.add("good", ["true"], dependency=[earlier, f"afterok:{earlier}"])
    flow.add("bad", ["false"])
    flow.add("fallback", ["true"], dependency="afternotok:bad,afterstart:good")
    flow.add("doomed", ["true"], dependency=["good", "bad"])
    array = flow.add("1st", ["differ", "{item}", "c"], items=iter("abc"))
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


def test_a_continued_instance_runs_only_what_changed_and_what_follows_it(simulated):
    cluster = simulated(cores=1)

    def run(flow):
        jobs = cluster.command().submit_workflow(flow)
        assert cluster.finish().status == 0
        cluster.start()
        return {name for name, each in jobs.items() if not each.existed}

    assert run(flow_of(a=None, b="a", c="b", x="a", y="a,x")) == set("abcxy")
    edited = flow_of(new=None, y="x,a", x="a", c="b", a=None)
    edited.add("b", ["true", "b2"], dependency="a")
    assert run(edited) == {"new", "b", "c"}
    assert run(edited) == set()
    assert order(cluster) == ["a", "b", "x", "c", "y", "b2", "new", "c"]


@pytest.mark.parametrize(("seed", "cores"), [(1, 1), (2, 2), (3, 2), (4, 3)])
def test_an_instance_runs_any_graph_as_the_simulator_does(simulated, seed, cores):
    rng = random.Random(seed)
    flow, jobs = Workflow(), []
    for number in rng.sample(range(14), 14):
        parents = [f"j{n}" for n in rng.sample(range(number), min(number, rng.randrange(3)))]
        name, seconds = f"j{number}", rng.uniform(1e2, 1e3)
        flow.add(name, ["sleep", seconds - 0.001], dependency=parents, time_limit=seconds)
        jobs.append(job(name, 0, seconds, after=tuple(map(After, parents))))
    outcomes = simulate(Trace("", flat(cores=cores), jobs, is_workflow=True)).outcomes
    client = simulated(cores=cores).client
    ended = client.wait(*client.submit_workflow(flow).values())
    starts = {each.name: each.started_at - each.submitted_at for each in ended}
    assert starts == pytest.approx({each.job.id: each.started_at for each in outcomes}, abs=2)


def test_successors_go_ahead_of_later_jobs_that_would_stand_by(simulated):
    cluster = simulated(cores=1)
    client = cluster.client
    client.submit(["true"], array=20).wait()  # so that such jobs are known as short
    client.submit(["sleep", 60], time_limit="1h")
    client.submit(["true", "before"], array=10)
    client.submit_workflow(flow_of(a=None, b="a", c="b", d="c"))
    client.submit(["true", "later"], array=30)
    client.wait_all()
    assert order(cluster) == ["before"] * 10 + list("abcd") + ["later"] * 30
    assert any(task.stood_by for task in cluster.tasks()[-30:])


def test_the_order_outlasts_a_retry_and_a_resume(simulated):
    cluster = simulated(cores=1)
    client, flow = cluster.client, Workflow()
    flow.add("side", ["true", "side"], dependency="first", time_limit="1m")
    flow.add("first", ["flaky", "first"])
    flow.add("long", ["true", "long"], dependency="first", time_limit="1h")
    jobs = client.submit_workflow(flow)
    assert ends(client, jobs) == {"side": "cancelled", "first": "failed", "long": "cancelled"}
    blocker = client.submit(["sleep", 60], priority=1)
    client.submit(["true", "later"])
    cluster.running(blocker)
    client.retry(jobs["first"])
    client.stop()
    cluster.await_end()
    cluster.resume()
    cluster.client.wait_all()
    assert order(cluster) == ["first", "first", "long", "side", "later"]
