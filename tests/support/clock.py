"""Real processes under a clock that jumps or races, by libfaketime."""

import glob

from support.cluster import unavailable

# With a real monotonic clock, libfaketime makes Python's own `time.sleep` fail with EINVAL.
_SLEEP_BY_SELECT = "import select, time; time.sleep = lambda s: select.select([], [], [], s)"


def _preload():
    libraries = glob.glob("/usr/lib*/**/faketime/libfaketimeMT.so.1")
    if not libraries:
        unavailable("needs libfaketime")
    return {"LD_PRELOAD": libraries[0], "FAKETIME_DISABLE_SHM": "1"}


def racing_clock(factor):
    """The environment of processes for which every clock and timeout runs so much faster."""
    return _preload() | {"FAKETIME": f"+0 x{factor}"}


class JumpingClock:
    """The wall clock of the processes that get `environment`. Their monotonic one is real."""

    def __init__(self, path):
        self._path = path
        (folder := path.with_suffix(".python")).mkdir()
        (folder / "sitecustomize.py").write_text(_SLEEP_BY_SELECT)
        self.environment = _preload() | {
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_CACHE_DURATION": "1",  # running processes see a jump within so many seconds
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "PYTHONPATH": str(folder),
        }
        self.jump_to(0)

    def jump_to(self, offset_seconds):
        (draft := self._path.with_suffix(".draft")).write_text(f"{offset_seconds:+}\n")
        draft.replace(self._path)
