"""Two elastic children share six emulated nodes: the busy one gets what the other does not need."""

import tempfile

from nestor.api import start

with (
    tempfile.TemporaryDirectory() as folder,
    start(state_dir=folder, emulate=True, nodes=6, cores=1) as root,
):
    children = [
        root.batch(
            ["nestor", "submit", f"--array=1-{jobs}", "sleep", "0.5"], nodes=1, elastic="1:5"
        )
        for jobs in (40, 4)
    ]
    for status in root.wait(*children):
        print(f"child {status.id} {status.state}")
    for event in root.events():
        if event.kind in ("grown", "shrunk"):
            print(f"child {event.job} has {event.kind} by {event.detail}")
