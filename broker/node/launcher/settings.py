"""What a broker tells its launcher at the start."""

from typing import NamedTuple


class LauncherSettings(NamedTuple):
    node: str
    uri: str
    runtime_dir: str
    output_dir: str
    segment_prefix: str
    lineage: bytes
    grace_seconds: float
    heartbeat_seconds: float
    stuck_seconds: float  # how long an attempt waits for a process after SIGKILL
    log_path: str
    clears_up: bool  # it removes `runtime_dir`, in case its broker is killed
