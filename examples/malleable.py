"""A malleable job: it keeps one worker process on each core that it holds, however many that is.

job=$(nestor submit python examples/malleable.py)
nestor grow $job -n 3
nestor shrink $job -n 2
nestor logs $job; nestor cancel $job
"""

import os
import subprocess

from nestor.api import Holdings, connect

WORKER = ["sleep", "3600"]  # stands for a program that takes work from a queue


def fit(workers: dict[int, subprocess.Popen[bytes]], holdings: Holdings) -> None:
    share = holdings.nodes[os.environ["NESTOR_NODE"]]
    for core in workers.keys() - set(share.cores):
        workers[core].terminate()
        workers.pop(core).wait()
    for core in set(share.cores) - workers.keys():
        workers[core] = subprocess.Popen(WORKER)
    if share.cpus:  # Nestor binds a job only as it starts
        for pid in (0, *(worker.pid for worker in workers.values())):
            os.sched_setaffinity(pid, share.cpus)
    print(f"workers: {len(workers)}", flush=True)


def main() -> None:
    workers: dict[int, subprocess.Popen[bytes]] = {}
    with connect() as client:
        tenancy = client.tenancy()
        holdings = tenancy.read()
        fit(workers, holdings)
        while True:
            tenancy.acknowledge(holdings)  # only now may others have the cores that it has left
            before, holdings = holdings, tenancy.changed(holdings)
            if holdings.nodes != before.nodes:
                fit(workers, holdings)


if __name__ == "__main__":
    main()
