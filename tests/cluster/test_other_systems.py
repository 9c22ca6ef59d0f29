"""Whole instances under PBS, LSF, Grid Engine and Flux, whose launchers are stand-ins here."""

import json
import os
import socket

import pytest

OWN = socket.gethostname()
FLUX_RESOURCES = {
    "execution": {
        "nodelist": [OWN, "far"],
        "R_lite": [
            {"rank": "0", "children": {"core": "0"}},
            {"rank": "1", "children": {"core": "0-2"}},
        ],
    }
}
# Each system gives this host 1 core and `far` 3. The launchers check their options, as the manuals
# give them, and pass on neither the directory nor the environment.
SYSTEMS = {
    "Torque": (
        {"PBS_NODEFILE": "hosts", "PBS_NUM_PPN": "1"},
        {"hosts": f"{OWN}\nfar\nfar\nfar\n", "pbsdsh": 'expect "$1 $2 $3" "-n 1 --"; shift 3'},
    ),
    "LSF": (
        {"LSB_MCPU_HOSTS": f"{OWN} 1 far 3"},
        {"blaunch": 'expect "$1 $2" "-no-shell far"; shift 2'},
    ),
    "Grid Engine": (
        {"PE_HOSTFILE": "hosts"},
        {
            "hosts": f"{OWN} 1 all.q UNDEFINED\nfar 3 all.q UNDEFINED\n",
            "qrsh": 'expect "$1 $4" "-inherit far"; set -- /bin/sh -c "exec $5"',
        },
    ),
    "Flux": (
        {"FLUX_URI": "local:///stand-in"},
        {
            "flux": f"[ $1 = kvs ] && exec echo '{json.dumps(FLUX_RESOURCES)}'\n"
            'expect "$1 $5" "run --requires=host:far"; shift 5'
        },
    ),
}
LAUNCHER = """#!/bin/sh
expect() { [ "$1" = "$2" ] || { echo "got $1" >&2; exit 1; }; }
%s
cd /; exec env -i NESTOR_TEST_MARK="$NESTOR_TEST_MARK" "$@"
"""


def allocation(folder, variables, files):
    for name, text in files.items():
        (folder / name).write_text(text if name == "hosts" else LAUNCHER % text)
        (folder / name).chmod(0o755)
    return variables | {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.parametrize("system", SYSTEMS)
def test_one_instance_spans_the_allocation(nestor, system):
    env = allocation(nestor.cwd, *SYSTEMS[system])
    command = ["nestor", "run", "-n4", "printenv", "NESTOR_NODE"]
    result = nestor("start", "--interface", "lo", "--", *command, env=env)
    assert sorted(result.stdout.split()) == sorted([OWN, "far", "far", "far"])


@pytest.mark.parametrize("system", ["Torque", "Grid Engine"])
def test_a_node_that_joins_offers_only_its_share(nestor, system, wait_until):
    root = nestor.start("--listen", "--interface", "lo", "--cores", 1)
    guest = nestor.spawn("join", root, env=allocation(nestor.cwd, *SYSTEMS[system]))
    wait_until(lambda: "far" in nestor.json("info")["nodes"])
    assert nestor.json("resources")["total"]["core"] == 1 + 3
    nestor("stop")
    assert guest.wait() == 0


def test_a_launcher_that_fails_is_quoted_and_the_command_never_runs(nestor):
    env = allocation(nestor.cwd, SYSTEMS["LSF"][0], {"blaunch": "echo far is down >&2; exit 1"})
    assert "far is down" in nestor.refusal(
        "start", "--interface", "lo", "--", "touch", "ran", env=env
    )
    assert not (nestor.cwd / "ran").exists()
