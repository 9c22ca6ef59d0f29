"""Compresses and checksums every source file of Python's standard library, one job a file.

A root instance starts two children and gives each half of the cores. Each child schedules its
share of the files by itself; the root sees two jobs.
"""

import gzip
import hashlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from nestor.api import Client, Job, start

LIBRARY = Path(sysconfig.get_path("stdlib"))
COMPRESS_AND_CHECKSUM = ["sh", "-c", 'gzip < "$1" > "$2" && exec sha256sum < "$1"', "sh"]
CHILDREN = {"left": "easy", "right": "fcfs"}  # each with a scheduler of its own


def main() -> None:
    sources = library_sources()
    cores = max(len(CHILDREN), len(os.sched_getaffinity(0)))
    print(f"Compressing {len(sources):,} files of {LIBRARY} on {cores} cores", flush=True)
    os.environ.pop("NESTOR_URI", None)  # the demo has an instance of its own
    with (
        tempfile.TemporaryDirectory(prefix="nestor-demo-") as scratch,
        start(cores=cores, state_dir=f"{scratch}/state") as root,
    ):
        archives = {source: Path(scratch, f"{n}.gz") for n, source in enumerate(sources)}
        children = {name: start_child(root, name, cores // len(CHILDREN)) for name in CHILDREN}

        started = time.monotonic()
        jobs: dict[Path, Job] = {}
        for number, child in enumerate(children.values()):
            share = sources[number :: len(children)]
            commands = [[*COMPRESS_AND_CHECKSUM, source, archives[source]] for source in share]
            jobs.update(zip(share, child.submit_many(commands), strict=True))
        show_progress(children)
        seconds = time.monotonic() - started

        subprocess.run([sys.executable, "-m", "nestor", "--uri", root.uri, "status", "--tree"])
        print(f"{len(jobs):,} jobs in {seconds:.1f} s: {len(jobs) / seconds:,.0f} jobs a second")
        verify(jobs, archives)
        for child in children.values():
            child.stop()


def library_sources() -> list[Path]:
    sources = []
    for folder, subfolders, names in os.walk(LIBRARY):
        subfolders[:] = set(subfolders) - {"site-packages", "dist-packages"}
        sources += [Path(folder, name) for name in names if name.endswith(".py")]
    return sorted(filter(Path.is_file, sources))


def start_child(root: Client, name: str, cores: int) -> Client:
    return root.batch(name=name, tasks=cores, scheduler=CHILDREN[name], keep_alive=True).child()


def show_progress(children: dict[str, Client]) -> None:
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bars = {progress.add_task(name): child for name, child in children.items()}
        while bars:
            for bar, child in list(bars.items()):
                if child.wait_all(timeout=0.1):
                    del bars[bar]
                counts = child.counts()["jobs"]
                progress.update(bar, completed=counts["completed"], total=sum(counts.values()))


def verify(jobs: dict[Path, Job], archives: dict[Path, Path]) -> None:
    """Check each job's archive, and the checksum that Nestor captured from its output."""
    for source, job in jobs.items():
        content = source.read_bytes()
        if job.stdout().split()[:1] != [hashlib.sha256(content).hexdigest().encode()]:
            sys.exit(f"{source}: wrong checksum; the job said {job.stderr()!r}")
        if gzip.decompress(archives[source].read_bytes()) != content:
            sys.exit(f"{source}: the archive differs from the file")
    before, after = (sum(f.stat().st_size for f in files) for files in (jobs, archives.values()))
    print(f"Verified {len(jobs):,} archives and checksums: {before:,} bytes became {after:,}")


if __name__ == "__main__":
    main()
