"""Each system's variables, with stand-ins for its commands."""

import json
import os
import random
import shlex
import time

import pytest

from nestor.broker.sites import Host, detect, limit_node, ssh_site
from nestor.protocol.errors import RefusedError
from nestor.protocol.notices import NestorWarning
from nestor.resources.graph import NODE, Core, Gpu, Vertex

ARGV = ["/opt/my tools/nestor", "{host}"]
SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "nid[00001,00011-00012]",
    "SLURM_JOB_CPUS_PER_NODE": "72(x2),36",
}
STEP = {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NODELIST": "nid[00011-00012]",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}


@pytest.fixture
def stand_in(tmp_path):
    """Makes a command that answers only if it is called just so; returns a PATH with it."""

    def stand_in(command, answer):
        program, arguments = command.split(maxsplit=1)
        script = f'#!/bin/sh\n[ "$*" = "{arguments}" ] && printf %s {shlex.quote(answer)}\n'
        (tmp_path / program).write_text(script)
        (tmp_path / program).chmod(0o755)
        return {"PATH": str(tmp_path)}

    return stand_in


def cpus(site):
    return {host.name: host.cpus for host in site.hosts}


def test_no_allocation():
    assert detect({"SLURM_CONF": "/etc/slurm.conf", "SLURM_JOB_ID": "7", "JOB_ID": "1"}) is None


def test_slurm():
    site = detect(SLURM | {"SLURM_JOB_END_TIME": "9707981410", "PBS_NODEFILE": "/imitated"})
    assert cpus(site) == {"nid00001": 72, "nid00011": 72, "nid00012": 36}
    assert (site.job_id, site.end_time(), site.step()) == ("7", 9707981410, None)
    assert site.own_host("nid00012.example.org").cpus == 36
    assert site.own_host("login") is None
    assert detect(SLURM | {"SLURMD_NODENAME": "nid00011"}).own_host("c0-0c1").name == "nid00011"


def test_a_slurm_array_element_asks_for_its_own_end(stand_in):
    path = stand_in("squeue --noheader --jobs=7_3 --format=%e", "1707981410\n")
    array = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
    assert detect(SLURM | array | path).end_time() == 1707981410


def test_a_command_that_hangs_gives_no_end(tmp_path, monkeypatch):
    monkeypatch.setattr("nestor.broker.sites.site.QUERY_TIMEOUT_SECONDS", 0.05)
    os.mkfifo(tmp_path / "silence")
    (tmp_path / "squeue").write_text(f"#!/bin/sh\nread line <{tmp_path}/silence\n")
    (tmp_path / "squeue").chmod(0o755)
    assert detect(SLURM | {"PATH": str(tmp_path)}).end_time() is None


def test_a_rank_of_a_slurm_step():
    site = detect(SLURM | STEP)
    assert site.step() == ("7.0.0", 3, 1, site.hosts[1:])
    assert site.step_id != detect(SLURM | STEP | {"SLURM_RESTART_COUNT": "1"}).step_id


@pytest.mark.parametrize(
    "change",
    [
        *({"SLURM_STEP_ID": special} for special in ("4294967290", "-5", "-6", "batch")),
        {"SLURM_STEP_NUM_TASKS": "1"},
        {"SLURM_PTY_PORT": "1", "SLURM_STEP_NUM_TASKS": "?"},
    ],
)
def test_a_shell_in_a_slurm_step_is_no_rank(change):
    assert detect(SLURM | STEP | change).step() is None


@pytest.mark.parametrize(
    ("exec_host", "lines", "extra", "expected"),
    [
        ("a/0*32+b/0\n\t*8+b/1", "a.hsn b.hsn b.hsn", {}, [32, 9]),
        ("", "a.hsn b.hsn", {}, [None, None]),
        ("", "a.hsn b.hsn b.hsn", {}, [1, 2]),
        ("a/0+b/0-1", "a.hsn b.hsn", {"PBS_NUM_PPN": "1"}, [1, 1]),
    ],
    ids=["from the server", "a line a node", "a line a rank", "Torque"],
)
def test_pbs_cores(tmp_path, stand_in, exec_host, lines, extra, expected):
    (tmp_path / "nodes").write_text(lines.replace(" ", "\n"))
    path = stand_in("qstat -f 7.server", f"Job Id: 7.server\n    exec_host = {exec_host}\n")
    site = detect({"PBS_JOBID": "7.server", "PBS_NODEFILE": f"{tmp_path}/nodes"} | path | extra)
    assert cpus(site) == dict(zip(["a.hsn", "b.hsn"], expected, strict=True))
    assert site.end_time() is None


def test_pbs(tmp_path, stand_in):
    (tmp_path / "nodes").write_text("a.hsn\r\na.hsn\r\nb.hsn\r\nb.hsn\r\n\r\n")
    report = f"    Resource_List.walltime = 48:00:00\n    stime = {time.ctime(1707980510)}\n"
    environ = {"PBS_JOBID": "7", "PBS_NODEFILE": f"{tmp_path}/nodes"}
    site = detect(environ | stand_in("qstat -f 7", report))
    assert site.end_time() == 1707980510 + 48 * 3600
    commands = site.launch_commands([site.own_host("b")], ARGV)
    assert commands == [["pbsdsh", "-n", "2", "--", ARGV[0], "b.hsn"]]
    assert detect({"PBS_NODEFILE": f"{tmp_path}/elsewhere", "PBS_NODENUM": "2"}) is None


def test_lsf(tmp_path, stand_in, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    (tmp_path / "hosts").write_text("a\nb\nb\n")
    job = {"LSB_JOBID": "7"} | stand_in("bjobs -noheader -o time_left 7", "1:30 L\n")
    for hosts in (
        {"LSB_MCPU_HOSTS": "a 1 b 2 "},
        {"LSB_HOSTS": "a b b"},
        {"LSB_DJOB_HOSTFILE": f"{tmp_path}/hosts"},
    ):
        site = detect(job | hosts)
        assert cpus(site) == {"a": 1, "b": 2}
    assert site.end_time() == 1000 + 5400
    assert site.launch_commands(site.hosts[1:], ARGV) == [
        ["blaunch", "-no-shell", "b", ARGV[0], "b"]
    ]


def test_an_lsf_launch_node_is_left_out():
    site = detect({"LSB_MCPU_HOSTS": "batch2 1 h22n07 42", "CSM_ALLOCATION_ID": "5"})
    assert (cpus(site), site.own_host("batch2")) == ({"h22n07": 42}, None)


def test_grid_engine(tmp_path, stand_in):
    hostfile = tmp_path / "pe_hostfile"
    hostfile.write_text("a.x 32 all.q@a.x UNDEFINED\nb 2 all.q@b 0,0:0,1\nb 1 big.q@b <NULL>\n")
    os.utime(hostfile, (1000, 1000))
    environ = {"JOB_ID": "7", "PE": "mpi", "PE_HOSTFILE": str(hostfile), "SGE_JOB_SPOOL_DIR": "/s"}
    environ |= stand_in("qstat -j 7", "cwd: /\nhard resource_list:   h_vmem=4G,h_rt=300\n")
    site = detect(environ)
    assert (cpus(site), site.end_time()) == ({"a.x": 32, "b": 3}, 1300)
    assert site.launch_commands(site.hosts[1:], ARGV) == [
        ["qrsh", "-inherit", "-nostdin", "-V", "b", "'/opt/my tools/nestor' b"]
    ]
    assert detect(site.launch_environment(environ)) is None
    assert cpus(detect({"SGE_JOB_SPOOL_DIR": "/s"})) == {os.uname().nodename: 1}


def test_flux(stand_in):
    entries = [
        {"rank": "3", "children": {"core": "0-3,8", "gpu": "0-1"}},
        {"rank": "1-2", "children": {"core": "0"}},
    ]
    resources = json.dumps(
        {"execution": {"R_lite": entries, "nodelist": ["n[1-3]"], "expiration": 9}}
    )
    outer = SLURM | {"FLUX_URI": "local:///run/flux"}
    site = detect(outer | stand_in("flux kvs get resource.R", resources))
    assert site.hosts == [Host("n1", 1), Host("n2", 1), Host("n3", 5, 2)]
    assert (site.end_time(), site.step()) == (9, None)
    (command,) = site.launch_commands(site.hosts[2:], ARGV)
    assert command[:2] + command[-3:] == ["flux", "run", "--requires=host:n3", ARGV[0], "n3"]

    task = {"FLUX_JOB_ID": "f1", "FLUX_JOB_SIZE": "3", "FLUX_TASK_RANK": "2"}
    task |= {"FLUX_TASK_LOCAL_ID": "0"} | stand_in("flux job info f1 R", resources)
    site = detect(outer | task)
    assert site.step() == ("f1", 2, 0, site.hosts)


def test_ssh_hosts():
    site = ssh_site(["localhost", "-oProxyCommand=x", "localhost"])
    assert site.own_host("laptop") == Host("localhost")
    (command,) = site.launch_commands(site.hosts[1:], ["true"])
    assert command[-3:] == ["--", "-oProxyCommand=x", "exec true"]


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        (SLURM | {"SLURM_JOB_NODELIST": "n[1-999999999999]"}, "SLURM_JOB_NODELIST: bad hostlist"),
        ({"PE_HOSTFILE": "/no/such/file"}, "PE_HOSTFILE /no/such/file: cannot be read"),
        ({"PBS_NODEFILE": "/no/such/file"}, "PBS_NODEFILE /no/such/file: cannot be read"),
        ({"PBS_NODEFILE": os.devnull}, "lists no hosts"),
        ({"LSB_MCPU_HOSTS": "a 1 b"}, "LSB_MCPU_HOSTS: is not pairs"),
        ({"FLUX_URI": "local:///gone", "PATH": "/no/such/folder"}, "unset FLUX_URI"),
    ],
)
def test_a_bad_list_of_hosts_is_refused_only_when_it_is_needed(environ, cause):
    site = detect(environ | {"PATH": "/no/such/folder"})
    assert site.end_time() is None  # all that `--hosts` and `--emulate` ask
    with pytest.raises(RefusedError, match=cause):
        cpus(site)


@pytest.mark.parametrize("variable", sorted(STEP.keys() - {"SLURM_STEP_ID"}))
def test_a_rank_must_know_its_place(variable):
    with pytest.raises(RefusedError, match=f"^{variable}: "):
        detect(SLURM | STEP | {variable: "[?"}).step()


ODD = ("", " ", "-5", "0", "4G", "N/A", "²", "n[1", "9" * 5000, "4(x999999999999)")
NOT_NEEDED = (
    *("JOB_CPUS_PER_NODE", "MEM_PER_NODE", "MEM_PER_CPU", "GPUS_ON_NODE", "HET_SIZE", "NODELIST"),
    *("JOB_END_TIME", "RESTART_COUNT", "ARRAY_JOB_ID", "ARRAY_TASK_ID", "JOBID", "STEP_NUM_TASKS"),
    *("STEP_NODELIST", "PROCID", "LOCALID", "PTY_PORT", "JOB_NODELIST_HET_GROUP_0"),
)


@pytest.mark.filterwarnings("ignore::nestor.protocol.notices.NestorWarning")
@pytest.mark.parametrize("variable", ["SLURMD_NODENAME", *(f"SLURM_{n}" for n in NOT_NEEDED)])
def test_no_other_variable_stops_a_batch_script(variable):
    script = {"SLURM_STEP_ID": "-5", "SLURMD_NODENAME": "nid00001", "PATH": "/no/such/folder"}
    for value in ODD:
        site = detect(SLURM | script | {variable: value})
        assert list(cpus(site)) == ["nid00001", "nid00011", "nid00012"]
        assert (site.step(), site.end_time(), site.own_host("nid00001")) == (
            None,
            None,
            site.hosts[0],
        )
        (command,) = site.launch_commands(site.hosts[1:], ARGV)
        assert "--nodelist=nid[00011-00012]" in command


def test_a_count_that_makes_no_sense_is_named_and_kept_from_srun():
    environ = SLURM | {"SLURM_MEM_PER_NODE": "lots", "SLURM_MEM_PER_CPU": "1"}
    site = detect(environ)
    with pytest.warns(NestorWarning, match="SLURM_MEM_PER_NODE='lots' is not understood"):
        assert site.hosts[2] == Host("nid00012", 36, memory=36 * 2**20)
    assert environ.keys() - site.launch_environment(environ).keys() == {"SLURM_MEM_PER_NODE"}
    with pytest.warns(NestorWarning, match="SLURM_JOB_CPUS_PER_NODE.*--cores"):
        assert detect(SLURM | {"SLURM_JOB_CPUS_PER_NODE": "4(x2)"}).hosts[0].cpus is None


@pytest.mark.filterwarnings("ignore::nestor.protocol.notices.NestorWarning")
@pytest.mark.parametrize("size", ["2", "3", "two"])
def test_the_components_of_a_heterogeneous_job_are_found_whatever_its_size_says(size):
    lists = {"SLURM_JOB_NODELIST_HET_GROUP_0": "a", "SLURM_JOB_NODELIST_HET_GROUP_1": "a,b"}
    site = detect(SLURM | lists | {"SLURM_HET_SIZE": size, "PATH": "/no/such/folder"})
    first, second = site.launch_commands(site.hosts, ARGV)
    assert {"--het-group=0", "--nodelist=a"} < set(first)
    assert {"--het-group=1", "--nodelist=b"} < set(second)


def test_an_end_that_has_passed_is_asked_for_again(stand_in):
    path = stand_in("squeue --noheader --jobs=7 --format=%e", "9707981410\n")
    assert detect(SLURM | path | {"SLURM_JOB_END_TIME": "1707981410"}).end_time() == 9707981410


def test_any_one_of_lsfs_lists_will_do():
    with pytest.warns(NestorWarning, match="LSB_MCPU_HOSTS"):
        assert cpus(detect({"LSB_MCPU_HOSTS": "a 1 b", "LSB_HOSTS": "a b b"})) == {"a": 1, "b": 2}
    assert cpus(detect({"LSB_HOSTS": "a", "LSB_DJOB_HOSTFILE": "/no/such/file"})) == {"a": 1}


def test_a_flux_allocation_needs_no_expiration(stand_in):
    entries = [{"rank": "0", "children": {"core": "0"}}]
    answer = json.dumps({"execution": {"R_lite": entries, "nodelist": ["a"], "expiration": None}})
    site = detect({"FLUX_URI": "local:///run/flux"} | stand_in("flux kvs get resource.R", answer))
    assert (cpus(site), site.end_time()) == ({"a": 1}, None)


@pytest.mark.filterwarnings("ignore::nestor.protocol.notices.NestorWarning")
def test_any_variables_give_a_site_or_a_refusal():
    rng = random.Random(1)
    slurm = SLURM | STEP | {"SLURM_HET_SIZE": "1", "SLURM_MEM_PER_CPU": "10"}
    for _ in range(2000):
        environ = dict(rng.choice([slurm, {"LSB_MCPU_HOSTS": "", "LSB_HOSTS": "a"}]))
        environ[rng.choice(list(environ))] = "".join(
            rng.choices("n012(x),[-] ²", k=rng.randint(1, 5))
        )
        try:
            site = detect(environ)
            assert site is None or (site.step() or site).hosts
        except RefusedError as error:
            assert "\n" not in str(error)


def test_a_node_is_cut_down_to_the_allocations_share():
    cores, gpus = (Core(0, (0, 2)), Core(1, (1, 3))), (Gpu(0, "0"), Gpu(1, "1"))
    node = Vertex("n", NODE, {"memory": 100}, cores=cores, gpus=gpus)
    assert limit_node(node, Host("n")) == limit_node(node, Host("n", 2, 9, 200)) == node
    assert limit_node(node, Host("n", 4)) == node, "the site counts threads"
    assert limit_node(node, Host("n", 1, 0, 50)) == Vertex(
        "n", NODE, {"memory": 50}, cores=(Core(0),)
    )
    assert limit_node(node, Host("n", 5)).cores == tuple(map(Core, range(5)))
