"""Says what a file is that no reader could read, so that it is not taken for a broken trace."""

import re

from nestor.simulator.readers.swf import FIELDS

_LINES_EXAMINED = 50
_LINE_CHARACTERS = 2000
_AS_SWF = "convert it to Standard Workload Format (SWF)"
_CONVERT = f"{_AS_SWF}, as docs/simulator.md shows"
_SACCT = f"is the output of Slurm's sacct, which cannot be simulated as it is; {_CONVERT}"

# By how a file begins, as text in which bytes that are not UTF-8 have been replaced.
_BEGINNINGS = {
    r"BZh[1-9]": "is packed with bzip2; unpack it, or use gzip",
    r"\ufffd7zXZ": "is packed with xz; unpack it, or use gzip",
    r"\(\ufffd/\ufffd": "is packed with zstd; unpack it, or use gzip",
    r"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, and give the trace inside",
    r"(?s).{257}ustar": "is a tar archive; unpack it, and give the trace inside",
    r"SQLite format 3": "is a database; for an instance's jobs, give its state directory",
    r"version https://git-lfs": "is only a Git LFS pointer; get the file with `git lfs pull`",
    r"\s*<[!?A-Za-z]": "is HTML or XML; if a download gave a web page, fetch the trace again",
    r"[\d/]{10} [\d:]{8};[A-Za-z];": f"is an accounting log of PBS; {_AS_SWF}",
    r'"JOB_FINISH2?" ': f"is an accounting log of LSF; {_AS_SWF}",
    r"\s*JOBID +PARTITION +NAME": f"is the output of squeue; take sacct's instead, and {_CONVERT}",
}

# The keys of a job under --json and --yaml; or, where there is no job, the plugin that wrote it.
_SACCT_KEYS = re.compile(
    r"\b(?:allocation_nodes|kill_request_user)\"?\s*:|openapi\\?/(?:dbv|slurmdbd)"
    r"|\"command\"\s*:\s*\[\s*\"sacct\""
)
_SACCT_COLUMNS = re.compile(
    r"job(?:id(?:raw)?|name)|(?:alloc|req|n)(?:cpus|nodes|tres|mem|tasks)|exitcode|maxrss|totalcpu"
    r"|(?:elapsed|timelimit|cputime)(?:raw)?|nodelist|partition|account|eligible|qos"
    r"|submit|start|end|state|user",
    re.IGNORECASE,
)
_SACCT_STATE = re.compile(
    r"\b(?:COMPLETED|CANCELLED|FAILED|TIMEOUT|RUNNING|PENDING|NODE_FAIL|OUT_OF_ME|PREEMPTED|REQUEUED)"
)
_SACCT_TIME = re.compile(r"\b(?:\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d\b|\b\d+:\d+ *$")
_SACCT_STEP = re.compile(r"\b\d+\.(?:batch|extern|bat\+|ext\+)")
_NUMBER = re.compile(r"-?[\d.]+")


def describe_foreign(start: str) -> str | None:
    """A refusal for a file that begins so. None if it may be a trace with a mistake in it."""
    for pattern, refusal in _BEGINNINGS.items():
        if re.match(pattern, start):
            return refusal
    if _SACCT_KEYS.search(start):
        return _SACCT
    if start.lstrip().startswith(("{", "[")) or "\0" in start:
        return None
    lines = [line[:_LINE_CHARACTERS] for line in start.split("\n") if line.strip()]
    rows = [line for line in lines if not line.lstrip().startswith(";")][:_LINES_EXAMINED]
    if any(_is_of_sacct(row) and not _is_like_swf(row) for row in rows):
        return _SACCT
    if not rows or rows[0] != lines[0] or any(map(_is_like_swf, rows)):
        return None  # it has SWF's header or some of its jobs
    return (
        f"is not SWF, which has {len(FIELDS)} numbers between spaces on each line; "
        "give SWF, Batsim JSON, WfFormat or a state directory"
    )


def _is_like_swf(row: str) -> bool:
    return sum(bool(_NUMBER.fullmatch(word)) for word in row.split()) > len(FIELDS) / 2


def _is_of_sacct(row: str) -> bool:
    """Whether it is sacct's header, or a job in a form that little else has."""
    words = re.split(r"[|,;\s]+", row.strip())
    # sacct writes its columns' names in mixed case, as in `JobID` and `NCPUS`.
    columns = [word for word in words if word[:1].isupper() and _SACCT_COLUMNS.fullmatch(word)]
    if len(columns) > len(words) / 2 and len(columns) > 1 and not row.isupper():
        return True
    if words[0] in ("JobID", "JobIDRaw") or _SACCT_STEP.search(row):
        return True
    signs = [_SACCT_STATE.search(row), _SACCT_TIME.search(row), "|" in row]
    return words[0][:1].isdigit() and sum(map(bool, signs)) > 1
