import os
import subprocess
import sys

import pytest

from nestor.protocol.errors import RefusedError
from nestor.resources.discovery import discover_node, gpu_environment
from nestor.resources.graph import Core

GIB = 2**30
CUDA, ROCR, HIP = (f"{runtime}_VISIBLE_DEVICES" for runtime in ("CUDA", "ROCR", "HIP"))

# Four cores of two threads; the even ones are in the first NUMA domain.
BOARD = {
    "proc/meminfo": "MemTotal:       16777216 kB\nMemFree: 1 kB\n",
    "sys/devices/system/node/node0/cpulist": "0,2,4,6\n",
    "sys/devices/system/node/node1/cpulist": "1,3,5,7\n",
    **{
        f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}"
        for cpu in range(8)
    },
}


def nvidia_gpu(bus, minor, numa, accessible=True):
    information = f"Model: \t A100\nGPU UUID: \t GPU-{bus}ab-cd\nDevice Minor: \t {minor}\n"
    return {
        f"proc/driver/nvidia/gpus/0000:{bus}:00.0/information": information,
        f"sys/bus/pci/devices/0000:{bus}:00.0/numa_node": f"{numa}\n",
        **({f"dev/nvidia{minor}": ""} if accessible else {}),
    }


def amd_gpu(number, numa):
    properties = f"simd_count 240\ndrm_render_minor {128 + number}\nunique_id {number}\n"
    return {
        "sys/class/kfd/kfd/topology/nodes/0/properties": "cpu_cores_count 8\nsimd_count 0\n",
        f"sys/class/kfd/kfd/topology/nodes/{number}/properties": properties,
        f"sys/class/drm/renderD{128 + number}/device/numa_node": f"{numa}\n",
        f"dev/dri/renderD{128 + number}": "",
    }


NVIDIA = nvidia_gpu("07", 2, -1) | nvidia_gpu("46", 0, 0, False) | nvidia_gpu("85", 1, 1)
AMD = amd_gpu(9, 0) | amd_gpu(10, 1) | amd_gpu(11, 1)


@pytest.fixture
def discover(tmp_path, monkeypatch):
    def discover(files=(), mask=range(8), environ=(), cores=None):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(mask))
        for name, text in (BOARD | dict(files)).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return discover_node("n", cores=cores, environ=dict(environ), root=tmp_path)

    return discover


def test_threads_form_cores_in_numa_order(discover):
    node = discover()
    assert node.cores == ((0, (0, 4), 0), (1, (2, 6), 0), (2, (1, 5), 1), (3, (3, 7), 1))
    assert node.pools == {"memory": 16 * GIB}


def test_a_sparse_mask(discover):
    assert [core.cpus for core in discover(mask={1, 5, 6}).cores] == [(6,), (1, 5)]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/job/memory.max": f"{GIB}\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/docker/not-mounted\n0::/\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{GIB}\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits(discover, files):
    node = discover(files)
    assert (len(node.cores), node.pools) == (2, {"memory": GIB})


def test_a_given_number_of_cores(discover):
    assert discover(cores=2).cores == discover().cores[:2]
    assert discover(cores=5).cores == tuple(Core(id) for id in range(5))
    with pytest.raises(RefusedError, match="cannot have 0 cores"):
        discover(cores=0)


def test_a_container_without_sys(tmp_path):
    node = discover_node("n", environ={}, root=tmp_path)
    assert [core.cpus for core in node.cores] == [(cpu,) for cpu in sorted(os.sched_getaffinity(0))]


@pytest.mark.parametrize(
    ("files", "environ", "vendor", "numa_by_name"),
    [
        (NVIDIA, {}, "nvidia", {"0": 0, "1": 1}),
        (NVIDIA, {CUDA: "1"}, "nvidia", {"1": 1}),
        (NVIDIA, {CUDA: "GPU-85ab,MIG-x"}, "nvidia", {"GPU-85ab": 1, "MIG-x": 0}),
        (NVIDIA, {CUDA: "1,-1,0"}, "nvidia", {"1": 1}),
        (NVIDIA, {CUDA: ""}, "nvidia", {}),
        (NVIDIA, {CUDA: "NoDevFiles"}, "nvidia", {}),
        ({"dev/nvidia5": "", "dev/nvidiactl": ""}, {}, "nvidia", {"0": 0}),
        ({}, {CUDA: "2,5"}, "nvidia", {"2": 0, "5": 0}),
        ({}, {CUDA: "2,5", ROCR: "2,5"}, "nvidia", {"2": 0, "5": 0}),
        ({}, {ROCR: "2,5"}, "amd", {"2": 0, "5": 0}),
        (AMD, {}, "amd", {"0": 0, "1": 1, "2": 1}),
        (AMD, {HIP: "2"}, "amd", {"2": 1}),
        (AMD, {CUDA: "2"}, "amd", {"2": 1}),
        (AMD, {ROCR: "1,2", HIP: "1"}, "amd", {"2": 1}),
        (AMD, {ROCR: "1,2", CUDA: "1,2"}, "amd", {"1": 1, "2": 1}),
        (AMD, {ROCR: "GPU-000000000000000a"}, "amd", {"GPU-000000000000000a": 1}),
        (AMD, {ROCR: ""}, "amd", {}),
    ],
)
def test_gpus(discover, files, environ, vendor, numa_by_name):
    node = discover(files, environ=environ)
    assert {gpu.name: gpu.numa for gpu in node.gpus} == numa_by_name
    assert all(gpu.vendor == vendor for gpu in node.gpus)
    # What a task is shown, a discovery inside the task finds again.
    for held in (node.gpus, node.gpus[1:], ()):
        inner = discover(files, environ=gpu_environment(held, node))
        assert [gpu[1:] for gpu in inner.gpus] == [gpu[1:] for gpu in held]


def test_visibility_variables(discover):
    node = discover(environ={CUDA: "2,5"})
    assert gpu_environment(node.gpus, node) == {CUDA: "2,5", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    node = discover(environ={ROCR: "2,5"})
    assert gpu_environment(node.gpus[1:], node) == {ROCR: "5", HIP: "0"}


def test_a_follower_imports_nothing_heavy():
    code = """import sys, nestor.resources.assembly, nestor.broker.sites, nestor.broker.node.mpi.pmi
print(*{"pydantic", "networkx", "yaml"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
