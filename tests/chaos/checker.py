"""Judges a run by its evidence alone. It imports nothing of Nestor's, and compares no clocks.

| Kind | Written by | Says |
|---|---|---|
| start, beat, end | a task | It lives, on these cores of this node |
| acknowledged | a user | A submit has returned |
| may-cancel | a user | It is about to cancel a job, or the job is bound to it |
| reported | a user | It has seen that an element has ended |
| stored | the run | What the state directory says of an element, after the instance has stopped |
| left, trouble | the run | A process outlived the instance; or something crashed or hung |
"""

from collections import defaultdict
from typing import NamedTuple

GIVEN_UP = "lost 5 times"


class Violation(NamedTuple):
    rule: str
    detail: str


class Life(NamedTuple):
    """One task of one attempt, from its first line of evidence to its last."""

    first: int
    last: int
    ended: int | None
    element: tuple[str, int]
    rank: int
    cores: tuple[tuple[str, int], ...]

    def __str__(self):
        return f"{self.element} rank {self.rank} on {self.cores} (lines {self.first}-{self.last})"


def check(records):
    lives = lives_of(records)
    return [
        *_lost(records, lives),
        *_rerun(records, lives),
        *_too_early(records, lives),
        *_overlaps("core-shared", lives, lambda life: life.cores),
        *_overlaps("twice-at-once", lives, lambda life: [(life.element, life.rank)]),
        *(Violation("process-left", left["command"]) for _, left in _of(records, "left")),
        *(Violation("trouble", trouble["what"]) for _, trouble in _of(records, "trouble")),
    ]


def lives_of(records):
    lives = {}
    for line, record in _of(records, "start", "beat", "end"):
        key = (_element(record), record["pid"])
        if key not in lives:
            cores = tuple((record["node"], core) for core in record["cores"])
            lives[key] = Life(line, line, None, _element(record), record["rank"], cores)
        ended = line if record["kind"] == "end" else lives[key].ended
        lives[key] = lives[key]._replace(last=line, ended=ended)
    return list(lives.values())


def _of(records, *kinds):
    return [(line, record) for line, record in enumerate(records, 1) if record["kind"] in kinds]


def _element(record):
    return record["job"], record["index"]


def _by_element(lives):
    grouped = defaultdict(list)
    for life in lives:
        grouped[life.element].append(life)
    return grouped


def _lost(records, lives):
    """Each acknowledged element has the stored result that its tasks and its user account for."""
    stored = {_element(record): record for _, record in _of(records, "stored")}
    cancellable = {record["job"] for _, record in _of(records, "may-cancel")}
    unsuccessful = {job for (job, _), record in stored.items() if record["state"] != "completed"}
    lives = _by_element(lives)
    for _, job in _of(records, "acknowledged"):
        for element in ((job["job"], index) for index in job["indexes"]):
            result = stored.get(element, {"state": "missing", "reason": None})
            ranks = {life.rank for life in lives[element] if life.ended}
            match result["state"]:
                case "completed":
                    is_sound = not job["status"] and len(ranks) == job["ranks"]
                case "failed":
                    is_sound = (job["status"] and ranks) or GIVEN_UP in (result["reason"] or "")
                case "cancelled":
                    is_sound = job["job"] in cancellable or job["after"] in unsuccessful
                case _:
                    is_sound = False
            if not is_sound:
                found = f"is {result['state']} ({result['reason']}); ranks {sorted(ranks)} ended"
                yield Violation("lost", f"{element} {found}")


def _rerun(records, lives):
    """A reported result stands, and nothing starts after it."""
    lives, first_reports = _by_element(lives), {}
    for line, record in _of(records, "reported", "stored"):
        element = _element(record)
        _, state = first_reports.setdefault(element, (line, record["state"]))
        if state != record["state"]:
            yield Violation("result-changed", f"{element} was {state}, then {record['state']}")
    for element, (line, state) in first_reports.items():
        late = [life for life in lives[element] if life.first > line]
        # A cancel can cross with the order to start, but only with that of one attempt.
        crossed = state == "cancelled" and len(late) == len({life.rank for life in late})
        if late and not crossed:
            yield Violation("rerun", f"{late[-1]} was reported {state} in line {line}")


def _too_early(records, lives):
    """A dependent starts only when nothing is left of the job that it waits for."""
    by_job = defaultdict(list)
    for life in lives:
        by_job[life.element[0]].append(life)
    for _, job in _of(records, "acknowledged"):
        if job["after"] and (own := by_job[job["job"]]):
            ends = [life.ended for life in by_job[job["after"]] if life.ended]
            if not ends or max(ends) > own[0].first:
                yield Violation("too-early", f"{own[0]} did not wait for {job['after']}")


def _overlaps(rule, lives, claims_of):
    holders = {}
    for life in lives:  # which are in the order of their starts
        for claim in claims_of(life):
            holder = holders.get(claim)
            if holder and holder.last > life.first:
                yield Violation(rule, f"{life} began during {holder}")
            if not holder or holder.last < life.last:
                holders[claim] = life
