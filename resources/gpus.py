"""Finds the GPUs that this process may use, and shows each task only its own.

A GPU's name is what CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES holds for it. Neither variable
composes with an outer value of itself, so a name means the same at every depth of the job tree.
HIP_VISIBLE_DEVICES is different: it counts among the GPUs that ROCR_VISIBLE_DEVICES leaves.
"""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from nestor.resources.graph import Gpu, Vertex
from nestor.resources.sysfs import read_fields, read_value

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
GPU_VARIABLES = (_CUDA, _ROCR, _HIP, "GPU_DEVICE_ORDINAL")


class _Device(NamedTuple):
    uuid: str
    numa: int


def discover_gpus(environ: Mapping[str, str], root: Path) -> tuple[Gpu, ...]:
    """The GPUs of one vendor, NVIDIA if there are both. A variable that is set is believed."""
    cuda, rocr, hip = (_listed(environ.get(variable)) for variable in (_CUDA, _ROCR, _HIP))
    nvidia = _nvidia_devices(root)
    amd = [] if nvidia else _amd_devices(root)
    if nvidia or (cuda and not amd and not hip):
        vendor, devices, names = "nvidia", nvidia, cuda
    else:
        vendor, devices, names = "amd", amd, _compose(rocr, cuda if hip is None else hip)
    if names is None:
        names = [str(index) for index in range(len(devices))]
    return tuple(Gpu(id, name, vendor, _numa(name, devices)) for id, name in enumerate(names))


def gpu_environment(gpus: Sequence[Gpu], node: Vertex) -> dict[str, str]:
    """The variables of a task that holds `gpus`. Remove GPU_VARIABLES from what it inherits."""
    names = ",".join(gpu.name for gpu in gpus)
    if not gpus:
        # A node that offers no GPUs may still have some, of either vendor, that are not ours.
        is_nvidia = bool(node.gpus) and node.gpus[0].vendor == "nvidia"
        return {_CUDA: ""} if is_nvidia else {_CUDA: "", _ROCR: "", _HIP: ""}
    if gpus[0].vendor == "amd":
        return {_ROCR: names, _HIP: ",".join(map(str, range(len(gpus))))}
    # By default CUDA counts the fastest GPU first; nvidia-smi, Slurm and we count along the bus.
    return {_CUDA: names, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _listed(value: str | None) -> list[str] | None:
    """The names in a variable. As in CUDA, the list ends at anything else, such as `-1`."""
    if value is None:
        return None
    words = (word.strip() for word in value.split(","))
    return list(dict.fromkeys(takewhile(re.compile(r"[0-9]{1,9}|(GPU|MIG)-\S+").fullmatch, words)))


def _compose(rocr: list[str] | None, hip: list[str] | None) -> list[str] | None:
    if rocr is None:
        return hip
    if hip is None or hip == rocr:  # Slurm may set every vendor's variable to the same list
        return rocr
    visible = {str(index): name for index, name in enumerate(rocr)}
    visible |= {name: name for name in rocr if not name.isdecimal()}
    return list(dict.fromkeys(visible[name] for name in takewhile(visible.__contains__, hip)))


def _numa(name: str, devices: list[_Device]) -> int:
    for index, device in enumerate(devices):
        if name == str(index) or device.uuid.startswith(name):
            return device.numa
    return 0


def _nvidia_devices(root: Path) -> list[_Device]:
    """In bus order, without those that a cgroup or a container withholds."""
    folders = sorted(root.glob("proc/driver/nvidia/gpus/*"))
    if not folders:  # a sandbox may show the device files only
        return [_Device("", 0) for file in root.glob("dev/nvidia[0-9]*") if _may_use(file)]
    devices = []
    for folder in folders:
        fields = read_fields(folder / "information", ":")
        if _may_use(root / f"dev/nvidia{fields.get('Device Minor')}"):
            numa = _numa_of(root / "sys/bus/pci/devices" / folder.name)
            devices.append(_Device(fields.get("GPU UUID", ""), numa))
    return devices


def _amd_devices(root: Path) -> list[_Device]:
    """In the kernel driver's order, which is ROCr's. The driver lists CPUs too."""
    devices = []
    folders = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        fields = read_fields(folder / "properties", " ")
        render = f"renderD{fields.get('drm_render_minor')}"
        if fields.get("simd_count", "0") != "0" and _may_use(root / "dev/dri" / render):
            uuid = f"GPU-{int(fields.get('unique_id', 0)):016x}"
            devices.append(_Device(uuid, _numa_of(root / "sys/class/drm" / render / "device")))
    return devices


def _may_use(device_file: Path) -> bool:
    return os.access(device_file, os.R_OK | os.W_OK)  # asks the cgroup, yet wakes no GPU


def _numa_of(pci_device: Path) -> int:
    domain = read_value(pci_device / "numa_node")
    return int(domain) if domain.isdecimal() else 0
