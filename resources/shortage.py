"""Says in one line why a job does not fit: which resource, where, and how much of it there is."""

from nestor.protocol.formats.quantities import format_rate, format_size
from nestor.resources.allocation import IO, MEMORY, WHOLE_GPU, whole_gpus
from nestor.resources.bitsets import members
from nestor.resources.draft import Draft
from nestor.resources.free import Free
from nestor.resources.need import Need


def describe_shortage(need: Need, free: Free, *, idle: bool) -> str:
    """Why `need` does not fit in `free`, which is all that there is if `idle`."""
    state = "" if idle else " free"
    return (
        need.flaw
        or _in_all(need, free, state)
        or _on_each_node(need, free, state)
        or _in_combination(need, free, state)
    )


def _in_all(need: Need, free: Free, state: str) -> str | None:
    shape = need.shape
    nodes = need.nodes & free.usable
    where = "the instance has"
    if shape.requires:
        where = f"nodes that match {','.join(shape.requires)} number"
    if shape.nodes and nodes.bit_count() < shape.nodes:
        return f"needs {_count(shape.nodes, 'node')}, but {where} {nodes.bit_count()}"
    idle = (free.idle_nodes() & nodes).bit_count()
    if shape.exclusive and idle < (shape.nodes or 1):
        return f"needs {_count(shape.nodes or 1, 'whole node')}, but {where} {idle}{state}"
    if need.gpus > free.total_gpus:
        asked, there = _count(whole_gpus(need.gpus), "GPU"), whole_gpus(free.total_gpus)
        return f"needs {asked}, but the instance has {there}{state}"
    for account, amount in need.bottlenecks:
        if amount > free.amounts[account]:
            return _on_account(need, free, account, state)
    if need.cores > free.total_cores:
        return f"needs {_count(need.cores, 'core')}, but the instance has {free.total_cores}{state}"
    return None


def _on_each_node(need: Need, free: Free, state: str) -> str | None:
    index, shape = need.index, need.shape
    nodes = list(members(need.nodes & free.usable))
    if not nodes:
        return "needs a combination of properties, pools and file systems that no node has"
    among = shape.nodes or (1 if len(nodes) == 1 else need.tasks)
    tasks = -(-need.tasks // among)  # what some node has to take
    draft = Draft(need, free)

    def lacks(what: str, node: int, there: object) -> str:
        return f"needs {what} on one node, but the most is {there}{state}, on {index.names[node]}"

    if need.gpus and max(map(draft.gpu_slots, nodes)) < tasks:
        shares = {n: sum(max(0, free.gpus[gpu]) for gpu in index.gpus_on[n]) for n in nodes}
        best = max(nodes, key=shares.__getitem__)
        asked = tasks * need.gpu_share + shape.gpus_per_node * WHOLE_GPU
        there = f"{whole_gpus(shares[best])}{' in fractions' if shares[best] >= asked else ''}"
        return lacks(_count(whole_gpus(asked), "GPU"), best, there)
    if need.uses_memory and max(map(draft.memory_slots, nodes)) < tasks:
        best = max(nodes, key=lambda node: free.amounts[index.memory_account(node)])
        asked = shape.memory_per_node + tasks * need.memory_per_task
        memory = max(0, free.amounts[index.memory_account(best)])
        return lacks(f"{format_size(asked)} of memory", best, format_size(memory))
    best = max(nodes, key=free.cores.__getitem__)
    if free.cores[best] < tasks * need.cores_per_task:
        return lacks(_count(tasks * need.cores_per_task, "core"), best, free.cores[best])
    return None


def _in_combination(need: Need, free: Free, state: str) -> str:
    draft = Draft(need, free)
    draft.fill()
    if draft.full_account is not None:
        return _on_account(need, free, draft.full_account, state)
    each = [_count(need.cores_per_task, "core")]
    if need.gpu_share:
        each.append(_count(whole_gpus(need.gpu_share), "GPU"))
    if need.memory_per_task:
        each.append(f"{format_size(need.memory_per_task)} of memory")
    shape = need.shape
    terms = [f"needs {_count(need.tasks, 'task')} of {' and '.join(each)}"]
    if shape.nodes or shape.exclusive:
        terms.append(f"on {shape.nodes or ''}{' whole' if shape.exclusive else ''} nodes")
    if shape.gpus_per_node:
        terms.append(f"with {_count(shape.gpus_per_node, 'GPU')} a node")
    if shape.memory_per_node:
        terms.append(f"with {format_size(shape.memory_per_node)} of memory a node")
    if shape.tasks_per_node:
        terms.append(f"at {shape.tasks_per_node} a node")
    if shape.requires:
        terms.append(f"where {','.join(shape.requires)} holds")
    room = need.tasks - draft.remaining
    return f"{' '.join(' '.join(terms).split())}, but there is{state} room for {room}"


def _on_account(need: Need, free: Free, number: int, state: str) -> str:
    account = need.index.accounts[number]
    pool = account.pool or IO
    asked = sum(flow.amount for flow in need.flows if flow.pool == pool)
    show = format_rate if pool == IO else format_size if pool == MEMORY else str
    there = show(max(0, free.amounts[number]))
    if state:
        there += f" of {show(need.index.capacities[number])}{state}"
    return (
        f"needs {show(asked)} of {'bandwidth' if pool == IO else pool}, but {account} has {there}"
    )


def _count(number: float, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
