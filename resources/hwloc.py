"""Reads one node from hwloc's XML, versions 1 and 2, as `lstopo node.xml` writes it."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import FilePath, naming, read_text
from nestor.resources.graph import NODE, Core, Gpu, Vertex

_CURE = "write the file with `lstopo node.xml`"


def read_hwloc(path: FilePath) -> Vertex:
    """The node is called `node`: the file stands for every node of its kind."""
    with naming(path):
        text = read_text(path)
        if "<!ENTITY" in text:  # hwloc declares none, and they can expand without bound
            raise RefusedError(f"declares XML entities; {_CURE}")
        try:
            objects = list(_objects(fromstring(text.lstrip())))
        except ParseError as error:
            raise RefusedError(f"is not XML ({error}); {_CURE}") from None
        if not (cores := _cores(objects)):
            raise RefusedError(f"describes no processor; {_CURE}")
        memory = sum(
            _number(element, "local_memory")
            for element, _ in objects
            # A NUMA domain without CPUs is the memory of a GPU.
            if "local_memory" in element.attrib and _mask(element, "cpuset")
        )
        pools = {"memory": memory} if memory else {}
        return Vertex("node", NODE, pools, cores=cores, gpus=_gpus(objects))


def _objects(topology: Element) -> Iterator[tuple[Element, int]]:
    """Each object in the document's order, with the first NUMA domain that it is local to."""
    stack = [(topology, 0, 0)]
    while stack:
        element, numa, depth = stack.pop()
        if depth > limits.DOCUMENT_DEPTH:
            raise RefusedError(f"nests deeper than {limits.DOCUMENT_DEPTH} levels; {_CURE}")
        if domains := _mask(element, "nodeset"):
            numa = (domains & -domains).bit_length() - 1
        yield element, numa
        stack += [(child, numa, depth + 1) for child in reversed(element.findall("object"))]


def _cores(objects: list[tuple[Element, int]]) -> tuple[Core, ...]:
    cores: list[Core] = []
    # Some virtual machines show threads but no cores.
    level = "Core" if any(element.get("type") == "Core" for element, _ in objects) else "PU"
    for element, numa in objects:
        if element.get("type") == level:
            threads = [element] if level == "PU" else element.findall(".//object[@type='PU']")
            if cpus := tuple(_number(thread, "os_index") for thread in threads):
                cores.append(Core(len(cores), cpus, numa))
    return tuple(cores)


def _gpus(objects: list[tuple[Element, int]]) -> tuple[Gpu, ...]:
    """One for each PCI device that a compute library knows, however many of them list it."""
    devices = sorted(
        (element.get("pci_busid", ""), vendor, numa)
        for element, numa in objects
        if element.get("type") == "PCIDev" and (vendor := _gpu_vendor(element))
    )
    return tuple(Gpu(id, str(id), vendor, numa) for id, (_, vendor, numa) in enumerate(devices))


def _gpu_vendor(device: Element) -> str | None:
    names = (child.get("name", "") for child in device.findall("object"))
    if not any(re.match(r"(cuda|nvml|rsmi|opencl)[0-9]", name) for name in names):
        return None
    pci_vendor = device.get("pci_type", "").partition("[")[2][:4]
    return {"10de": "nvidia", "1002": "amd"}.get(pci_vendor)


def _mask(element: Element, attribute: str) -> int:
    """A set written as 32-bit words, highest first: `0x00000003,,0x0`."""
    words = element.get(attribute, "").replace("0xf...f", "0xffffffff").split(",")
    if not all(re.fullmatch(r"(0x[0-9a-fA-F]{1,8})?", word) for word in words):
        raise _malformed(element, attribute)
    return int("".join(word[2:].zfill(8) for word in words), 16)


def _number(element: Element, attribute: str) -> int:
    if not re.fullmatch(r"[0-9]{1,17}", value := element.get(attribute, "")):
        raise _malformed(element, attribute)
    return int(value)


def _malformed(element: Element, attribute: str) -> RefusedError:
    value = element.get(attribute)
    return RefusedError(f"a {element.get('type')!r:.30} has {attribute}={value!r:.40}; {_CURE}")
