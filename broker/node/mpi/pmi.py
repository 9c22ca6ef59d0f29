"""The PMI-1 wire protocol (Flux RFC 13), through which MPICH and its kin find their peers.

One server answers the ranks of one job on one node, and does no I/O. Each rank inherits a socket,
named by PMI_FD, and PMI_RANK and PMI_SIZE. Ranks are numbered across the job, node after node.

A rank puts its address, enters a barrier and gets the addresses of others. When every node has
reported a `Barrier`, the caller merges their keys and hands them to each server's `release`.
"""

import re
from itertools import groupby
from typing import NamedTuple

_KVS_NAME_BYTES = 256
_KEY_BYTES = 64
_VALUE_BYTES = 1024
_LINE_BYTES = 4096
_KEYS_PER_RANK = 1024
_OK = b"rc=0"
_UNSUPPORTED = {
    b"publish_name": b"publish_result",
    b"unpublish_name": b"unpublish_result",
    b"lookup_name": b"lookup_result",
}


class Reply(NamedTuple):
    rank: int
    data: bytes


class Barrier(NamedTuple):
    """Every rank on this node has entered the barrier."""

    puts: dict[bytes, bytes]  # made on this node since the last one


class Abort(NamedTuple):
    """The job must end: a rank called MPI_Abort, or broke the protocol."""

    rank: int
    exit_code: int
    message: str


Effect = Reply | Barrier | Abort


class PmiServer:
    def __init__(self, kvs_name: str, tasks_per_node: list[int], node_index: int) -> None:
        self._kvs_name = kvs_name.encode()
        self._size = sum(tasks_per_node)
        self._local_size = tasks_per_node[node_index]
        self._values = {b"PMI_process_mapping": _process_mapping(tasks_per_node)}
        self._puts: dict[bytes, bytes] = {}
        self._partial_lines: dict[int, bytes] = {}
        self._initialized: set[int] = set()
        self._waiting: set[int] = set()
        self._aborted: set[int] = set()

    def receive(self, rank: int, data: bytes) -> list[Effect]:
        """Handles bytes from a rank's socket, cut anywhere. After its Abort a rank is ignored."""
        if rank in self._aborted:
            return []
        *lines, rest = (self._partial_lines.pop(rank, b"") + data).split(b"\n")
        if len(rest) > _LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._partial_lines[rank] = rest
        effects = []
        for line in lines:
            if (effect := self._handle(rank, line)) is not None:
                effects.append(effect)
            if isinstance(effect, Abort):
                self._aborted.add(rank)
                break
        return effects

    def release(self, puts: dict[bytes, bytes]) -> list[Reply]:
        """Ends the barrier, given the keys of all nodes."""
        self._values.update(puts)
        waiting, self._waiting = self._waiting, set()
        return [_reply(rank, b"barrier_out", _OK) for rank in sorted(waiting)]

    def unfinished(self, rank: int) -> bool:
        """Whether the rank is between init and finalize, when its exit leaves its peers stuck."""
        return rank in self._initialized

    def _handle(self, rank: int, line: bytes) -> Effect | None:
        if len(line) > _LINE_BYTES:
            return _violation(rank, f"a line of more than {_LINE_BYTES} bytes")
        fields = _parse(line)
        command = fields.get(b"cmd", b"")
        if command == b"abort":
            return _abort(rank, fields)
        if command == b"init":
            return self._init(rank, fields)
        if rank not in self._initialized:
            return _violation(rank, f"{line!r:.60} before init")
        if rank in self._waiting:
            return _violation(rank, f"{line!r:.60} inside a barrier")
        match command:
            case b"get_maxes":
                maxes = b"kvsname_max=%d keylen_max=%d vallen_max=%d"
                maxes %= (_KVS_NAME_BYTES, _KEY_BYTES, _VALUE_BYTES)
                return _reply(rank, b"maxes", _OK, maxes)
            case b"get_appnum":
                return _reply(rank, b"appnum", _OK, b"appnum=0")
            case b"get_universe_size":
                return _reply(rank, b"universe_size", _OK, b"size=%d" % self._size)
            case b"get_my_kvsname":
                return _reply(rank, b"my_kvsname", _OK, b"kvsname=" + self._kvs_name)
            case b"put" if b"key" in fields and b"value" in fields:
                return self._put(rank, fields[b"key"], fields[b"value"])
            case b"get" if b"key" in fields:
                return self._get(rank, fields[b"key"])
            case b"barrier_in":
                return self._enter_barrier(rank)
            case b"finalize":
                self._initialized.remove(rank)
                return _reply(rank, b"finalize_ack", _OK)
        if command in _UNSUPPORTED:
            return _reply(rank, _UNSUPPORTED[command], b"rc=-1 msg=not_supported")
        if fields.get(b"mcmd") == b"spawn":
            return Abort(rank, 1, "MPI_Comm_spawn is not supported; submit a job instead")
        return _violation(rank, f"the unknown request {line!r:.60}")

    def _init(self, rank: int, fields: dict[bytes, bytes]) -> Effect:
        # A PMI-2 client would go on in its own framing, and wait for ever for an answer.
        if fields.get(b"pmi_version") != b"1":
            return Abort(rank, 1, "the program needs PMI-2; link it with an MPI that speaks PMI-1")
        self._initialized.add(rank)
        return _reply(rank, b"response_to_init", b"pmi_version=1 pmi_subversion=1", _OK)

    def _put(self, rank: int, key: bytes, value: bytes) -> Reply:
        if len(key) > _KEY_BYTES or len(value) > _VALUE_BYTES:
            return _reply(rank, b"put_result", b"rc=-1 msg=too_long")
        if len(self._values) > _KEYS_PER_RANK * self._size:
            return _reply(rank, b"put_result", b"rc=-1 msg=too_many_keys")
        self._values[key] = self._puts[key] = value
        return _reply(rank, b"put_result", _OK)

    def _get(self, rank: int, key: bytes) -> Reply:
        if key not in self._values:
            return _reply(rank, b"get_result", b"rc=-1 msg=key_not_found")
        return _reply(rank, b"get_result", _OK, b"value=" + self._values[key])

    def _enter_barrier(self, rank: int) -> Barrier | None:
        self._waiting.add(rank)
        if len(self._waiting) < self._local_size:
            return None
        puts, self._puts = self._puts, {}
        return Barrier(puts)


def _parse(line: bytes) -> dict[bytes, bytes]:
    """Words of the form key=value. A value or a message may hold spaces, and so ends the line."""
    head, *tail = re.split(rb"\s(value|message|error_msg)=", line, maxsplit=1)
    fields = {key: value for key, _, value in (word.partition(b"=") for word in head.split())}
    return fields | {tail[0]: tail[1]} if tail else fields


def _reply(rank: int, command: bytes, *fields: bytes) -> Reply:
    return Reply(rank, b"cmd=%s %s\n" % (command, b" ".join(fields)))


def _abort(rank: int, fields: dict[bytes, bytes]) -> Abort:
    code = fields.get(b"exitcode", b"")
    exit_code = int(code) % 256 if re.fullmatch(rb"-?\d{1,10}", code) else 1
    message = fields.get(b"message") or fields.get(b"error_msg") or b"the program called MPI_Abort"
    return Abort(rank, exit_code, message.decode(errors="replace"))


def _violation(rank: int, what: str) -> Abort:
    return Abort(rank, 1, f"PMI protocol error: rank {rank} sent {what}")


def _process_mapping(tasks_per_node: list[int]) -> bytes:
    """Which ranks share a node, in blocks of (first node, nodes, tasks on each)."""
    blocks = []
    first = 0
    for tasks, run in groupby(tasks_per_node):
        nodes = len(list(run))
        blocks.append(b"(%d,%d,%d)" % (first, nodes, tasks))
        first += nodes
    mapping = b"(vector,%s)" % b",".join(blocks)
    return mapping if len(mapping) < _VALUE_BYTES else b""  # empty means unknown
