"""Makes the stored states of the present format: `python make_states.py states/format-N`.

Run it once for each new format, and never again for an old one. It works in namespaces of its own,
so that the states hold no name, path or variable of the machine that made them. Beside each state
it records what this version reads from it.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from nestor.api import connect, start

HOME = Path("/srv/campaign")
UNFINISHED = HOME / "unfinished"  # exists only while the states are made
BUSY_CHILD = HOME / "busy-child"
STALL = f"while [ -e {UNFINISHED} ]; do sleep 0.1; done"
ITEMS = ["plain", "two words", "naïve ☃", "$HOME;'\"", "e", "f"]
VALUES = {
    "text": "naïve ☃",
    "numbers.whole": 2**40,
    "numbers.real": -1.5,
    "bytes": b"\0\xff",
    "deep.er.record": {"a": [1, None, True]},
}


def shell(script):
    return ["sh", "-c", script]


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def submit_finished_work(client):
    """One job for each way to end. The faults are gone at the second attempt."""
    (HOME / "table.csv").write_text("alpha,label\n1,one\n2,two\n")
    client.submit(shell(r"printf 'out\0\377'; echo err >&2"), name="done", key="first").wait()
    client.submit(shell("echo try $NESTOR_ATTEMPT; [ $NESTOR_ATTEMPT = 2 ] || exit 3")).wait()
    client.submit(shell(f"echo slow $NESTOR_ATTEMPT; {STALL}"), time_limit="0.5s").wait()
    client.submit(["true"], hold=True, name="cancelled").cancel()
    client.submit(["echo", "revived"], dependency="afterok:2").wait()
    client.submit(shell("[ $NESTOR_ATTEMPT = 2 ] || kill -USR1 $$"), retries=1).wait()
    client.submit(["echo", "{alpha}", "{label}"], each_row=HOME / "table.csv").wait()
    client.submit(shell("echo rank $NESTOR_RANK"), tasks=2, resources={"licence": 1}).wait()
    spread = client.submit(
        shell(f"echo part {{index}}; [ {{index}} != 5 ] || [ ! -e {UNFINISHED} ]"),
        array=8,
        fan_out=2,
    )
    spread.wait()


def submit_child(client, *, stalls):
    BUSY_CHILD.touch()
    job = client.batch(shell(f"while [ -e {BUSY_CHILD} ]; do sleep 0.1; done"), tasks=2)
    child = job.child()
    child.kvs.put("inner", job.id)
    child.submit(["echo", "inside"], key="inner").wait()
    if stalls:
        inner = child.submit(shell(f"echo inner $NESTOR_ATTEMPT; {STALL}"))
        wait_until(inner.stdout)
    BUSY_CHILD.unlink()
    if not stalls:
        job.wait()


def submit_unfinished_work(client):
    script = HOME / "script.sh"
    script.write_text('#!/bin/sh\necho captured "$1" "$GREETING"\n')
    script.chmod(0o755)
    array = client.submit(
        shell(f'echo "$NESTOR_ITEM" $NESTOR_ATTEMPT; [ {{index}} -lt 4 ] || {STALL}'),
        items=ITEMS,
        max_running=1,
        name="half",
    )
    wait_until(client.job(f"{array.id}_4").stdout)
    client.submit(["echo", "after", "{index}"], array="1-6", dependency=f"aftercorr:{array.id}")
    client.submit(
        [script, "word"], capture_script=True, env={"GREETING": "hello"}, hold=True, priority=7
    )
    client.submit(["echo", "wide"], tasks=4, time_limit="1h", key="wide", priority=-1)
    client.submit(["echo", "late", "{index}"], array=4, fan_out=2, dependency=array)


def make_stopped(path):
    client = start(state_dir=path, cores=4, resources={"licence": 2}, scheduler="conservative")
    for key, value in VALUES.items():
        client.kvs.put(key, value)
    client.kvs.put("gone", 1)
    client.kvs.delete("gone")
    submit_finished_work(client)
    submit_child(client, stalls=False)
    submit_child(client, stalls=True)
    submit_unfinished_work(client)
    wait_until(lambda: client.counts()["elements"]["running"] == 2)
    client.close()


def make_crashed(path):
    """A copy of a live directory is what a power cut leaves: a log, an owner, a running attempt."""
    client = start(state_dir=HOME / "live", cores=2, lease="1s")
    client.kvs.put("text", "kept")
    client.submit(["echo", "done"]).wait()
    running = client.submit(shell(f"echo try $NESTOR_ATTEMPT; {STALL}"))
    client.submit(["echo", "next"], dependency=running)
    wait_until(lambda: running.status().state == "running" and running.stdout())
    shutil.copytree(HOME / "live", path)
    client.close()


def make_purged(path):
    """Tombstones of each kind, and a job that depends on them."""
    client = start(state_dir=path, cores=2)
    client.submit(shell("exit 3"), key="first").wait()
    client.submit(shell("echo {index}; [ {index} != 4 ]"), array="2-6:2").wait()
    client.submit(["echo", "kept"], dependency="afternotok:1,afterok:2_6", hold=True)
    client.purge(all=True)
    client.close()


def make_corrected(path):
    """A sweep whose rows give resources and whose failures went to files, corrected once."""
    command = [*shell('echo "case $0"; [ $0 != bad ]'), "{case}"]
    for cases in ("a bad", "b a"):
        with start(state_dir=path, cores=2) as client:
            items = [{"case": case, "cores": 1 + (case == "a")} for case in cases.split()]
            client.submit(command, items=items, cores_per_task="{cores}").wait()
            client.submit(shell("echo last words; exit 3"), output=HOME / "failed.log").wait()
    (HOME / "failed.log").unlink()


def answers(state):
    """What the command line reads from an instance that has ended, by the words that ask for it."""

    def ask(words):
        argv = [sys.executable, "-m", "nestor", "--uri", state, *words.split(), "--json"]
        return json.loads(subprocess.check_output(argv))

    questions = ["status --all", "status --all --expand", "status --tree", "events", "kvs ls -r"]
    with connect(state) as client:
        if purged := client.counts()["purged"]:
            questions += [f"status --expand {job + 1}" for job in range(purged)]
        for job in client.status(all=True):
            questions.append(f"logs {job.id}")
            if job.is_child:
                inner = ["status --all", "events", "kvs ls -r", "logs 1"]
                questions += [f"--in {job.id} {words}" for words in inner]
    return {words: ask(words) for words in questions}


def make_all(destination):
    socket.sethostname("node1")
    subprocess.run(["mount", "-t", "tmpfs", "none", HOME.parent], check=True)
    HOME.mkdir()
    UNFINISHED.touch()
    os.chdir("/")  # where the jobs can also run later
    for make in make_stopped, make_crashed, make_purged, make_corrected:
        name = make.__name__.removeprefix("make_")
        if (destination / name).exists():
            continue
        make(HOME / name)
        shutil.copytree(HOME / name, destination / name)
        lines = [f"{json.dumps(q)}: {json.dumps(a)}" for q, a in answers(HOME / name).items()]
        (destination / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1] == "--isolated":
        make_all(Path(sys.argv[2]))
    else:
        isolated = [sys.executable, __file__, "--isolated", os.path.abspath(sys.argv[1])]
        unshare = ["unshare", "--map-root-user", "--uts", "--mount"]
        os.execvpe("unshare", [*unshare, *isolated], {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"})
