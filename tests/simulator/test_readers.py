import bz2
import gzip
import json
import lzma
import tarfile

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand
from nestor.simulator import Workload, generate, read_trace
from support.fuzz import assert_reads_or_refuses
from support.scheduling import flat, tree
from support.traces import EXAMPLE, swf_line

HEADER = "; MaxNodes: 2\n; MaxProcs: 8\n"
SWF = HEADER + swf_line(7, 30, 12.5, 4, 60, user=3) + swf_line(8, 10, 5, -1, allocated=2)
BATSIM = {
    "nb_res": 4,
    "jobs": [
        {"id": "a", "subtime": 1, "res": 2, "walltime": 60, "profile": "flops", "io": 5},
        {"id": 2, "subtime": 2, "res": 1, "walltime": -1, "profile": "twice", "name": "x"},
        {"id": 3, "subtime": 3, "res": 1, "profile": "mpi"},
    ],
    "profiles": {
        "flops": {"type": "parallel_homogeneous", "cpu": 3e10, "com": 0, "bb": 100},
        "nap": {"type": "delay", "delay": 4},
        "uneven": {"type": "parallel", "cpu": [1e9, 2e9]},
        "twice": {"type": "composed", "seq": ["nap", "uneven"], "repeat": 2},
        "mpi": {"type": "smpi"},
    },
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        content = json.dumps(content) if isinstance(content, dict) else content
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, **options)

    return read


def test_swf_jobs_come_in_order_of_arrival(read):
    trace = read(SWF)
    assert trace.machine.totals() == {"core": 8}
    assert [entry[:4] for entry in trace.jobs] == [
        ("8", 10, 5, Demand(Shape(2), user="1")),
        ("7", 30, 12.5, Demand(Shape(4), 60, user="3")),
    ]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(SWF.encode()),
        SWF.replace("\n", "\r\n").encode("utf-8-sig"),
        SWF.replace(" ", "\t").rstrip(),
        "\n\n; Åke\n".encode("latin-1") + SWF.encode() + b" \n",
        SWF.replace("MaxProcs: 8", "maxprocs :8 (two nodes)"),
    ],
    ids=["gzip", "windows", "tabs", "latin-1", "header"],
)
def test_swf_as_it_is_found(read, content):
    assert (read(content).jobs, read(content).machine) == (read(SWF).jobs, read(SWF).machine)


def test_what_is_left_out_or_changed_is_counted_by_cause(read):
    lines = [
        swf_line(1, 0, 99, 1, 60),
        swf_line(2, 0, 5, -1, 60),
        swf_line(3, 0, -1, 1, 60),
        swf_line(4, -1, 5, 1, 60),
        swf_line(5, 0, 0, 1, 60, status=5),
        swf_line(6, 0, 5, 1, 60, status=2),
        *[swf_line(7, 0, 5, 9, 60)] * 4,
        "8 0 -1 5",
    ]
    trace = read(HEADER + "".join(lines))
    assert [entry.run_seconds for entry in trace.jobs] == [60]
    assert trace.remarks() == [
        "skipped 1 job: no size (line 4)",
        "skipped 1 job: no run time (line 5)",
        "skipped 1 job: no submit time (line 6)",
        "skipped 1 job: cancelled before it ran (line 7)",
        "skipped 1 job: a part of a job that has a line of its own (line 8)",
        "skipped 4 jobs: too much for the machine "
        "(line 9 needs 9 cores, but the instance has 8, line 10, line 11, ...)",
        "skipped 1 job: the file ends in the middle of the line (line 13)",
        "1 job: ended at the time limit, which the recorded run passed (line 3)",
    ]


def test_the_size_comes_from_the_options_or_else_the_header(read):
    assert read(SWF.replace("MaxProcs: 8", "MaxProcs: -1")).machine.totals() == {"core": 2}
    assert read(SWF, cores=5, resources={"bb": "1KB"}, io="1MB/s").machine.totals() == {
        "core": 5,
        "bb": 1000,
        "io": 10**6,
    }
    assert read(SWF, machine=flat(3)).machine.totals() == {"core": 12}
    assert read(SWF, machine=flat(3, 0), cores=2).machine.totals() == {"core": 6}


def test_batsim_profiles_give_run_times_and_requests(read):
    trace = read(BATSIM, resources={"bb": 1000}, io=100)
    assert [(each.id, each.run_seconds, each.demand, each.name) for each in trace.jobs] == [
        ("a", 30, Demand(Shape(2, io=(("", 10),), pools=(("bb", 200),)), 60), ""),
        ("2", 12, Demand(Shape(1)), "x"),
    ]
    assert trace.skipped.counts() == {"no run time follows from its profile": 1}
    assert "(entry 3, type 'smpi')" in trace.remarks()[0]


def test_batsim_takes_whole_nodes_of_a_described_machine(read):
    shape = read(BATSIM, machine=tree(bb=100)).jobs[0].demand.shape
    assert shape == Shape(2, 2, io=(("", 10),), pools=(("bb", 100),), exclusive=True)


def test_requests_that_the_machine_knows_nothing_of_are_reported(read):
    remarks = "\n".join(read(BATSIM).remarks())
    assert "burst buffer ignored; give --resource bb=SIZE (entry 1)" in remarks
    assert "I/O rate ignored; give --io" in remarks


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SWF.replace(HEADER, "; no size\n"), "line 2: .* gave no size; add `; MaxProcs: N`"),
        (SWF.replace("Procs: 8", "Procs: 1,024"), "line 2: the size '1,024' is not a count"),
        (SWF.replace("Procs: 8", "Procs: 999999999"), "cannot simulate 999,999,999 cores"),
        (SWF + "1 2 3\n", "line 5: SWF has 18 fields .* this has 3"),
        (SWF.replace("12.5", "12,5"), "line 3: the run time is '12,5'"),
        (SWF.replace("12.5", "nan"), "line 3: the run time is 'nan'"),
        (SWF + swf_line(9, 0, 1, 1.5), "line 5: 1.5 processors is not a count"),
        (HEADER + swf_line(1, 0, -1, 1), "no job to simulate; skipped 1 job: no run time"),
        ("", "holds no job"),
        (SWF.encode("utf-16"), "is not UTF-8 text"),
        (gzip.compress(SWF.encode(), mtime=0)[:-9], "damaged gzip file"),
        ('{\n"jobs": [,]}', "line 2: .*correct the JSON"),
        ("[]", "is no Batsim workload"),
        (BATSIM | {"nb_res": None}, "gives no size; add `nb_res`"),
        (BATSIM | {"profiles": {}}, "entry 1 of `jobs`: there is no profile 'flops'"),
        (json.dumps(BATSIM).replace('"res": 2', '"res": "2"'), "entry 1 of `jobs`: `res` is '2'"),
        (json.dumps(BATSIM).replace('["nap",', '["twice",'), "contains itself"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_named(read, content, message):
    with pytest.raises(RefusedError, match=f"trace: .*{message}"):
        read(content)


SACCT_JOB = "1|ann|2030-01-01T08:00:00|02:00:00|4|COMPLETED"
SACCT_WIDE = "12_3               wrap      debug       acct          1 CANCELLED+      0:0 \n"


@pytest.mark.parametrize(
    "content",
    [
        f"JobID|User|Submit|Timelimit|NCPUS|State\n{SACCT_JOB}\n",
        "Submit|Start|End|NCPUS|\n1893484800|1893484805|1893488405|4|\n",
        "JobIDRaw,ElapsedRaw,NCPUS\n1,60,4\n",
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n---\n",
        SACCT_JOB,
        SACCT_WIDE,
        "7.batch      4      120\n",
        gzip.compress(SACCT_WIDE.encode()),
        {"jobs": [{"account": "a", "allocation_nodes": 1, "job_id": 1}], "meta": {}},
        {"meta": {"plugin": {"type": "openapi/dbv0.0.38"}}, "jobs": []},
        "jobs:\n- account: a\n  allocation_nodes: 1\n",
    ],
    ids=range(11),
)
def test_the_output_of_sacct_is_named(read, content):
    with pytest.raises(RefusedError, match=r"trace: is the output of Slurm's sacct.*convert it"):
        read(content, cores=8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bz2.compress(SWF.encode()), "is packed with bzip2"),
        (lzma.compress(SWF.encode()), "is packed with xz"),
        (tarfile.TarInfo("log.swf").tobuf(), "is a tar archive"),
        ("<!DOCTYPE html>\n<title>404</title>\n", "is HTML"),
        ("01/31/2030 08:00:00;E;7.server;user=ann\n", "is an accounting log of PBS"),
        ("  JOBID PARTITION     NAME     USER ST\n", "is the output of squeue"),
        ("id,submit,start,end\n1,0,5,10\n", "is not SWF"),
        ("Dear all,\nthe trace is attached.\n", "is not SWF"),
        # These are SWF with a mistake.
        ("# my log\n" + swf_line(1, 0, 5, 1), "line 1: SWF has 18 fields"),
        (HEADER + "1 2 3\n", "line 3: SWF has 18 fields"),
        ("; from sacct: JobID|Submit|State\n" + swf_line(1, 0, 5, 1), "line 2: .* gave no size"),
    ],
    ids=range(11),
)
def test_a_file_of_another_kind_is_not_taken_for_broken_swf(read, content, message):
    with pytest.raises(RefusedError, match=f"trace: {message}"):
        read(content)


def test_a_path_that_holds_no_trace_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="is no state directory"):
        read_trace(tmp_path)
    with pytest.raises(RefusedError, match="missing: cannot be read"):
        read_trace(tmp_path / "missing")


@pytest.mark.parametrize("sample", [SWF, json.dumps(BATSIM)], ids=["swf", "batsim"])
def test_damage_is_read_or_refused(tmp_path, sample):
    assert_reads_or_refuses(read_trace, tmp_path / "damaged", sample)


def test_a_generated_workload_has_its_load_and_follows_its_seed(read):
    workload = Workload(nodes=100, jobs=400, load=0.5, io_rates=(7,))
    assert generate(workload) == generate(workload) != generate(Workload(100, 400, seed=1))
    trace = read(generate(workload), io=1000)
    assert len(trace.jobs) == 400 and not trace.remarks()
    shapes = [each.demand.shape for each in trace.jobs]
    assert all(shape.tasks <= 25 and shape.io == (("", 7 * shape.tasks),) for shape in shapes)
    work = sum(each.run_seconds * each.demand.shape.tasks for each in trace.jobs)
    assert work / (100 * trace.jobs[-1].submitted_at) == pytest.approx(0.5, rel=0.05)


def test_the_example_is_what_the_docs_say_generated_it():
    assert EXAMPLE.read_text() == generate(Workload(nodes=64, jobs=300, seed=1))
