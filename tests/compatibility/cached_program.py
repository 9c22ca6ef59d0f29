"""A program whose results are Nestor's own objects. The first release wrote cache/ by running it.

Its functions must stay as they are, since the cache knows them by their code. Each leaves a line
in the file `computed` when it runs.
"""

import json

from nestor.api import Executor, connect, start
from nestor.simulator import read_report, read_trace, report_page, simulate

TRACE = {
    "nb_res": 2,
    "jobs": [{"id": "a", "subtime": 0, "res": 2, "walltime": 9, "profile": "p"}],
    "profiles": {"p": {"type": "delay", "delay": 7}},
}


def note(name):
    with open("computed", "a") as file:
        print(name, file=file)


def square(n):
    note("square")
    return n * n


def look():
    note("look")
    with connect() as client:
        status = client.submit(["sh", "-c", "echo broken >&2; exit 3"], name="bad").wait()
        return status, client.glance(), read_report(client.uri)


def load():
    note("load")
    with open("trace.json", "w") as file:
        json.dump(TRACE, file)
    return read_trace("trace.json")


def replay(trace):
    note("replay")
    return simulate(trace, "easy")


def count_failures(seen):
    return seen[2].failures[0].count


if __name__ == "__main__":
    with (
        start(cores=2, ignore_failures=True) as client,
        Executor(client, cache="./cache", max_workers=1) as pool,
    ):
        seen = pool.submit(look)
        status, glance, report = seen.result()
        result = pool.submit(replay, pool.submit(load).result()).result()
        print(pool.submit(square, 3).result(), status.exit_code, glance.ended[0].name)
        print("broken" in report_page(report), report.to_json()["failures"][0]["count"])
        print(result.outcomes[0].ended_at)
        # The URI makes this a new call, to which the cached result is sent as an argument.
        print(pool.submit(lambda seen, _: count_failures(seen), seen, client.uri).result())
