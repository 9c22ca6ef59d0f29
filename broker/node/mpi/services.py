"""What MPI programs need of a part: PMI-1 for MPICH, and a host file and agent for `mpirun`."""

import os
import socket
import sys
from collections.abc import Callable
from functools import partial

from nestor.broker.node.mpi.pmi import Barrier, PmiServer, Reply
from nestor.broker.node.poller import Outlet, Poller
from nestor.protocol.orders import EnterBarrier, Report, Slot, Variables

PMI_DESCRIPTOR = 3


class Wireup:
    """Connects the tasks of one part to their PMI server."""

    def __init__(
        self,
        attempt: int,
        slot: Slot,
        node: str,
        poller: Poller,
        report: Callable[[Report], None],
        abort: Callable[[int, str], None],
    ) -> None:
        nodes = [name for name, _ in slot.layout]
        tasks_per_node = [tasks for _, tasks in slot.layout]
        self.server = PmiServer(f"nestor-{attempt}", tasks_per_node, nodes.index(node))
        self._attempt = attempt
        self._alone = len(nodes) == 1
        self._poller = poller
        self._report = report
        self._abort = abort
        self._inlets: dict[int, int] = {}
        self._outlets: dict[int, Outlet] = {}
        self._barriers = 0

    def open(self, rank: int) -> int:
        """The task's end of its connection, which the caller closes."""
        ours, theirs = (end.detach() for end in socket.socketpair())
        self._inlets[rank] = ours
        self._outlets[rank] = Outlet(self._poller, os.dup(ours))
        self._poller.watch(ours, partial(self.read, rank))
        return theirs

    def read(self, rank: int) -> None:
        try:
            data = os.read(self._inlets[rank], 2**16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._poller.forget(self._inlets[rank])
            return
        for effect in self.server.receive(rank, data):
            if isinstance(effect, Reply):
                self._outlets[effect.rank].write(effect.data)
            elif not isinstance(effect, Barrier):
                self._abort(effect.exit_code, f"rank {effect.rank} aborted: {effect.message}")
            elif self._alone:
                self.release(effect.puts)
            else:
                self._barriers += 1
                self._report(EnterBarrier(self._attempt, self._barriers, effect.puts))

    def release(self, puts: Variables) -> None:
        for reply in self.server.release(puts):
            self._outlets[reply.rank].write(reply.data)

    def close(self) -> None:
        for rank, inlet in self._inlets.items():
            self._poller.close(inlet)
            self._outlets[rank].close()


def write_hostfile(path: str, slot: Slot) -> None:
    """One line a task, which both MPICH and Open MPI read as that many slots."""
    with open(path, "w") as file:
        file.writelines(f"{node}\n" * tasks for node, tasks in slot.layout)


def mpirun_variables(hostfile: str, attempt: int, uri: str) -> Variables:
    """Make Open MPI 4 (OMPI) and 5 (PRTE) stay on the job's cores and launch through Nestor."""
    agent = f"{sys.executable} -P -m nestor.api.rsh"
    variables = {
        "NESTOR_RSH_TARGET": f"{attempt} {uri}",
        "OMPI_MCA_orte_default_hostfile": hostfile,
        "OMPI_MCA_orte_set_default_slots": "1",  # or a host listed once gets a slot for each core
        "OMPI_MCA_plm_rsh_agent": agent,
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "OMPI_MCA_orte_leave_session_attached": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_prte_default_hostfile": hostfile,
        "PRTE_MCA_prte_set_default_slots": "1",
        "PRTE_MCA_plm_ssh_agent": agent,
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "PRTE_MCA_prte_leave_session_attached": "1",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
