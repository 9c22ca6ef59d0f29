"""Nestor with a long history: one large array, and very many separate jobs.

Run it as `python benchmarks/million.py [--elements N] [--jobs N] [--pending N] [SECTION...]` on a
quiet machine, from a directory on a real disk. Each section runs its `/bin/true` once, and takes
about as long as `xargs` would. It prints every tenth of the run as that ends, then its figures.

A tenth's rate is by the clock, which drifts with the machine. So beside it stand the CPU time that
a job costs the leader, and that time as a share of what the job's process costs in the same tenth.
"""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from one_machine import CPUS, NESTOR, TRUE, command_ms, timed, xargs_rate

from nestor.api import Client, connect

try:
    from nestor.storage.owner import read_record
    from nestor.storage.state_dir import StateDir
except ImportError:  # an earlier release, for a comparison
    from nestor.protocol.owner import read_record
    from nestor.protocol.state_dir import StateDir

POLL_SECONDS = 0.25
ROUNDS = 5
STATUSES_A_TENTH = 3

SOCKET_DIRS: list[Path] = []  # of killed instances; `resume` finds the proof of their death there


class Mark(NamedTuple):
    """How far a run has come."""

    completed: int
    at: float
    leader_seconds: float
    task_seconds: float


class Tenth(NamedTuple):
    rate: float
    leader_us: float  # for each job
    leader_share: float  # of the CPU time of the launcher and its tasks


class Instance:
    """A detached instance in a directory of its own."""

    def __init__(self, state_dir: Path, *verb: str) -> None:
        self.state_dir = state_dir
        argv = [NESTOR, *verb, str(state_dir)]
        self.ready_ms = command_ms(*argv)()
        self.client: Client = connect(state_dir)
        self.status_ms = command_ms(NESTOR, "--uri", str(state_dir), "status")
        info = self.client.info()
        self.leader = psutil.Process(info["pid"])
        self.supervisor = psutil.Process(info["supervisor_pid"])
        self.launchers = self.leader.children()

    def mark(self) -> Mark:
        completed = self.client.counts()["elements"]["completed"]
        below = [sum(child.cpu_times()[:4]) for child in self.launchers]
        return Mark(completed, time.perf_counter(), sum(self.leader.cpu_times()[:2]), sum(below))

    def peak_megabytes(self) -> float:
        fields = Path(f"/proc/{self.leader.pid}/status").read_text().split()
        return int(fields[fields.index("VmHWM:") + 1]) * 1024 / 10**6

    def state_bytes(self) -> int:
        return sum(512 * path.stat().st_blocks for path in self.state_dir.rglob("*"))

    def kill(self) -> None:
        """`kill -9` of everything, with no time for any process to notice the others go."""
        owner = read_record(StateDir(self.state_dir)).owner
        assert owner
        SOCKET_DIRS.append(Path(owner.socket_path).parent)
        self.client.close()
        processes: set[psutil.Process] = set()
        while new := {self.supervisor, *self.supervisor.children(recursive=True)} - processes:
            processes |= new
            send_signal(new, signal.SIGSTOP)
        send_signal(processes, signal.SIGKILL)
        while any(map(is_alive, processes)):
            time.sleep(0.01)

    def stop(self) -> None:
        if is_alive(self.supervisor):
            self.client.stop()
        self.client.close()


def send_signal(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def instance(state_dir: Path, *verb: str) -> Iterator[Instance]:
    started = Instance(state_dir, *(verb or ("start", "--detach", "--state-dir")))
    try:
        yield started
    finally:
        started.stop()


def show(name: str, figure: float, target: str, detail: str = "") -> None:
    print(f"{name:50}{figure:8.2f}  target {target:10}{detail}", flush=True)


def show_ratio(name: str, target: str, ours: float, baseline: float, unit: str) -> None:
    show(name, ours / baseline, target, f"{ours:,.1f} / {baseline:,.1f} {unit}")


def median_of(measure: Callable[[], float]) -> float:
    return median(measure() for _ in range(ROUNDS))


def follow(ours: Instance, idle: Instance, size: int) -> list[tuple[float, float]]:
    """Print each tenth of a run. Returns how long `status` took in it, and on the idle instance."""
    print(f"{'tenth':>7}{'jobs/s':>9}{'leader us':>11}{'share':>8}{'peak MB':>9}{'status ms':>11}")
    tenths, statuses, last = [], [], ours.mark()
    for number in range(1, 11):
        pairs: list[tuple[float, float]] = []
        while (mark := ours.mark()).completed < max(size * number // 10, min(last[0] + 1, size)):
            share = (mark.completed - size * (number - 1) / 10) / (size / 10)
            if len(pairs) < share * STATUSES_A_TENTH - 0.5:
                pairs.append((ours.status_ms(), idle.status_ms()))
            elif ours.client.wait_all(POLL_SECONDS) and ours.mark().completed < size:
                raise RuntimeError(f"not every job completed: {ours.client.counts()}")
        jobs, seconds, leader, tasks = (new - old for new, old in zip(mark, last, strict=True))
        if jobs:
            tenths.append(
                tenth := Tenth(jobs / seconds, 1e6 * leader / jobs, leader / (tasks or 1))
            )
            status = f"{median(pair[0] for pair in pairs):11.0f}" if pairs else ""
            print(
                f"{number:7}{tenth.rate:9,.0f}{tenth.leader_us:11.0f}{tenth.leader_share:8.3f}"
                f"{ours.peak_megabytes():9.0f}{status}",
                flush=True,
            )
        statuses += pairs
        last = mark
    first, final = tenths[0], tenths[-1]
    show_ratio("rate, last tenth / first", ">= 0.9", final.rate, first.rate, "jobs/s")
    show_ratio("  leader CPU a job", "-", final.leader_us, first.leader_us, "us")
    shares = (100 * final.leader_share, 100 * first.leader_share)
    show_ratio("  the same, as a share of the tasks'", "-", *shares, "%")
    return statuses


def run(name: str, size: int, pending: int, submit: Callable[[Client], object]) -> None:
    print(f"\n{size:,} {name}, on {CPUS} cores", flush=True)
    state_dir = Path(name.split()[-1]).absolute()
    with instance(state_dir) as ours, instance(state_dir.with_suffix(".idle")) as idle:
        ours.status_ms()
        idle.status_ms()
        before = xargs_rate()
        # Everything is pending before anything runs, and the first tenth is like the others.
        ours.client.drain(nodes := ours.client.info()["nodes"])
        print(f"submitted in {timed(lambda: submit(ours.client)):.1f} s", flush=True)
        show("leader's peak memory, with all pending", ours.peak_megabytes(), "< 150", "MB")
        compare_status("status with all pending / idle", ours, idle)
        idle_ms = median_of(idle.status_ms)
        ours.client.undrain(nodes)
        during = follow(ours, idle, size)
        show_ratio("  xargs, just after / just before", "-", xargs_rate(), before, "jobs/s")
        show("leader's peak memory", ours.peak_megabytes(), "< 150", "MB")
        show(f"state for each of the {name}", ours.state_bytes() / size, "< 300", "bytes")
        if during:
            busy_ms, beside_ms = (median(side) for side in zip(*during, strict=True))
            show_ratio("status during the run / idle", "<= 2", busy_ms, idle_ms, "ms")
            show_ratio(
                "  / on an idle instance, on the same busy cores", "-", busy_ms, beside_ms, "ms"
            )
        compare_status("status after the run / idle", ours, idle)
        # They are ready to run, so `resume` has to queue them all; the first keeps them waiting.
        ours.client.submit(["sleep", "1000"], cores_per_task=CPUS)
        ours.client.submit_many([[TRUE]] * pending)
        ours.kill()
    compare_resume(state_dir, size, pending)


def compare_status(name: str, ours: Instance, idle: Instance) -> None:
    pairs = [(ours.status_ms(), idle.status_ms()) for _ in range(ROUNDS)]
    show_ratio(name, "<= 2", *(median(side) for side in zip(*pairs, strict=True)), "ms")


def compare_resume(state_dir: Path, size: int, pending: int) -> None:
    fresh, resumed, found = [], [], set()
    for number in range(ROUNDS):
        with instance(state_dir.with_suffix(f".{number}")) as new:
            fresh.append(new.ready_ms)
        with instance(state_dir, "resume", "--detach") as old:
            resumed.append(old.ready_ms)
            counts = old.client.counts()["elements"]
            found.add((counts["completed"], counts["pending"] + counts["running"]))
            old.kill()
    name = f"resume after kill -9, {pending:,} pending / start"
    show_ratio(name, "<= 2", median(resumed), median(fresh), "ms")
    assert found == {(size, pending + 1)}, f"jobs were lost or ran meanwhile: {found}"


def array(options: argparse.Namespace) -> None:
    size = options.elements
    run("elements", size, options.pending, lambda client: client.submit([TRUE], array=size))


def separate(options: argparse.Namespace) -> None:
    size = options.jobs
    run("separate jobs", size, options.pending, lambda client: client.submit_many([[TRUE]] * size))


SECTIONS = {each.__name__: each for each in (array, separate)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=1_000_000)
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--pending", type=int, default=10_000, help="separate jobs, at `resume`")
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS))
    options = parser.parse_args()
    sections = [SECTIONS[name] for name in options.sections or SECTIONS]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    status = 0
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch, contextlib.chdir(scratch):
        for section in sections:
            try:
                section(options)
            except Exception as error:  # one long run is not to be lost with the other
                traceback.print_exc()
                sys.stderr.buffer.write(getattr(error, "stderr", b""))
                status = 1
    for directory in SOCKET_DIRS:
        shutil.rmtree(directory, ignore_errors=True)
    return status


if __name__ == "__main__":
    raise SystemExit(main())
