import pytest

from nestor.protocol.errors import RefusedError
from nestor.resources.graph import Core, Edge, Gpu
from nestor.resources.machine import read_machine
from support.data import REPOSITORY, data_file
from support.fuzz import assert_reads_or_refuses

TWO_SWITCHES = (REPOSITORY / "examples/machines/two-switches.toml").read_text()
TOPOLOGY = """# Two leaves
SwitchName=leaf0 Nodes=n[0-1] LinkSpeed=100
switchname=leaf1 \\
    Nodes=n[1-2]  # n1 has two links
SwitchName=top Switches=leaf[0-1]
"""
HWLOC = """<topology version="2.0"><object type="Machine" cpuset="0x3" nodeset="0x00000001,0x0">
<object type="NUMANode" cpuset="0x3" local_memory="1024"/>
<object type="Core"><object type="PU" os_index="0"/><object type="PU" os_index="1"/></object>
<object type="PCIDev" pci_type="0302 [10de:1db1]"><object type="OSDev" name="nvml0"/></object>
</object></topology>
"""
INCLUDING = """topology = "topology.conf"
vertex = [
  {names = "n[0-1]", type = "node", hwloc = "node.xml", has = {gpu = 2}, properties = ["fast"]},
  {names = "top", type = "switch", has = {power = "1.5kW"}},
  {names = ["pfs"], type = "filesystem"},
]
edge = [{from = "leaf[0-1]", bandwidth = "8Gbit/s"}, {from = "top", to = "pfs"}]
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return read_machine(tmp_path / name)

    read("topology.conf", TOPOLOGY)
    read("node.xml", HWLOC)
    return read


def test_two_switches_as_windows_saves_it(read):
    graph = read("m.toml", "\ufeff" + TWO_SWITCHES.replace("\n", "\r\n"))
    assert [(node.name, len(node.cores), node.pools) for node in graph.nodes] == [
        (f"node{number}", 1, {"memory": 4 * 2**30}) for number in range(4)
    ]
    assert {Edge("node3", "switch1", 192 * 10**6), Edge("switch0", "pfs", 256 * 10**6)} < {
        *graph.edges
    }


def test_a_file_includes_a_topology_and_a_node(read):
    graph = read("m.toml", INCLUDING)
    node = graph.vertices["n1"]
    assert node.cores == (Core(0, (0, 1), 32),)
    assert node.gpus == (Gpu(0, "0", "nvidia", 32), Gpu(1, "1"))
    assert (node.pools, node.properties) == ({"memory": 1024}, {"fast"})
    assert graph.vertices["n2"].cores == ()
    assert graph.vertices["top"].pools == {"power": 1500}
    assert set(graph.edges) == {
        *(Edge("n0", "leaf0"), Edge("n1", "leaf0"), Edge("n2", "leaf1"), Edge("top", "pfs")),
        *(Edge("leaf0", "top", 10**9), Edge("leaf1", "top", 10**9)),
    }


def test_equal_nodes_share_their_cores(read):
    graph = read("m.toml", 'vertex = [{names = "n[1-10000]", type = "node", has = {core = 64}}]')
    assert len(graph.nodes) == 10_000
    assert len({id(node.cores) for node in graph.nodes}) == 1


def test_blocks(read):
    graph = read("blocks.conf", "BlockName=b0 Nodes=n[0-1]\nBlockSizes=2\n")
    assert set(graph.edges) == {Edge("n0", "b0"), Edge("n1", "b0")}


@pytest.mark.parametrize(
    ("name", "nodes"),
    {"circe": 79, "nstda-tara": 10, "unsw-abacus": 13, "schedmd-test-10k": 10_000}.items(),
)
def test_real_topologies(name, nodes):
    assert len(read_machine(data_file(f"slurm/topology-{name}.conf")).nodes) == nodes


@pytest.mark.parametrize(
    ("name", "cores", "threads", "gpus"),
    [
        ("corona", 48, 96, ["amd"] * 8),
        ("sierra", 44, 176, ["nvidia"] * 4),
        ("ipa20", 112, 224, ["nvidia"] * 4),
        ("cab", 16, 16, []),
    ],
)
def test_real_nodes(name, cores, threads, gpus):
    (node,) = read_machine(data_file(f"hwloc/{name}.xml")).nodes
    assert len(node.cores) == cores
    assert len({cpu for core in node.cores for cpu in core.cpus}) == threads
    assert [gpu.vendor for gpu in node.gpus] == gpus
    assert not gpus or len({gpu.numa for gpu in node.gpus}) > 1
    assert {gpu.numa for gpu in node.gpus} <= {core.numa for core in node.cores}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bandwidth", "bandwith", "edge 1: unknown key 'bandwith'; did you mean bandwidth"),
        ("[[edge]]", "[[edges]]", "unknown key 'edges'"),
        ('type = "switch"', "", "vertex 2 type is missing"),
        ('"filesystem"', '"File system"', 'use type = "filesystem"'),
        ("core =", "cores =", "vertex 1 .* calls core"),
        ("core = 1", "core = 1.5", "1.5 is not a count"),
        ("core = 1", "core = 999999999", "give 1 to"),
        ('"4GiB"', "4000", "memory: 4000 needs a unit"),
        ('"4GiB"', '"4GB/s"', "is not a size"),
        ('"256MB/s"', '"256kW"', "edge 3 .* is not a rate"),
        ("node[0-3]", "n[1-999999999999]", "vertex 1 .* more than 1,000,000"),
        ("node[0-3]", "node[0-3,3]", "node3 is described twice"),
        ('to = "pfs"', 'to = "psf"', "edge 3 .* unknown vertex 'psf'"),
        ('to = "pfs"', "", "add `to`"),
        ('to = "pfs"', 'to = "node0"', "leads to the node node0"),
        ('to = "pfs"', 'to = "switch0"', "cycle"),
        ('"node[2-3]"', '"node[1-3]"', "path"),
        ('"node[2-3]"', '"node[2,2]"', "second path from node2"),
        ('type = "switch"', 'type = "switch"\nhas = {gpu = 1}', "cannot have cores or GPUs"),
        ("[[edge]]", "[[vertex]]\nnames='x'\ntype='x'\nhas={a=1}\n[[edge]]", "pools of x"),
        ("[[vertex]]", "topology = 'gone.conf'\n[[vertex]]", "gone.conf: cannot be read"),
        ('"pfs"', "pfs", "not valid TOML.*line 15"),
    ],
)
def test_bad_machine_files(read, old, new, cause):
    with pytest.raises(RefusedError, match=f"m.toml: .*{cause}"):
        read("m.toml", TWO_SWITCHES.replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.conf", "SwitchName=a Node=n1", "line 1: cannot read 'Node=n1'"),
        ("t.conf", "\nSwitchName=a Nodes=n Switches=b", "line 2: unknown switch b"),
        ("t.conf", "SwitchName=a Nodes=n\nSwitchName=a Nodes=m", "line 2: a is already a switch"),
        ("t.conf", "SwitchName=a Nodes=n Switches=b\nSwitchName=b Switches=a", "cycle"),
        ("t.conf", "# nothing", "lists no nodes"),
        ("n.xml", HWLOC[:100], "is not XML"),
        ("n.xml", "<html/>", "no processor"),
        ("n.xml", '<!DOCTYPE t [<!ENTITY a "aa">]><t>&a;</t>', "entities"),
        ("m.toml", "", "describes no node"),
        ("m.yaml", "", "unknown kind"),
    ],
)
def test_other_bad_files(read, name, text, cause):
    with pytest.raises(RefusedError, match=f"{name}: .*{cause}"):
        read(name, text)


@pytest.mark.usefixtures("read")
@pytest.mark.parametrize(
    ("name", "sample"),
    [("m.toml", TWO_SWITCHES), ("m.toml", INCLUDING), ("t.conf", TOPOLOGY), ("n.xml", HWLOC)],
    ids=["toml", "including", "topology", "hwloc"],
)
def test_damaged_files(tmp_path, name, sample):
    assert_reads_or_refuses(read_machine, tmp_path / name, sample)
