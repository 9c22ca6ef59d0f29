"""One file to which everybody appends lines of JSON, so that its order is the order of events."""

import json
import os
import time

FILE = "evidence"


def note(kind, **fields):
    line = json.dumps({"kind": kind, **fields, "time": round(time.time(), 2)})
    descriptor = os.open(FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(descriptor, f"{line}\n".encode())
    finally:
        os.close(descriptor)


def read(folder):
    return [json.loads(line) for line in (folder / FILE).read_text().splitlines()]
