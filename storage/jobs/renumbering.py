"""Giving the records of an array's elements other positions, in that array or in another job."""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from nestor.protocol.idset import IdSet
from nestor.storage.jobs.rows import SpanRow
from nestor.storage.statements import insert


class Place(NamedTuple):
    job: int
    number: int  # a position, or for an event an index


def move_elements(
    database: sqlite3.Connection, job: int, places: Mapping[int, Place], vacated: IdSet
) -> None:
    """Move the attempts and spans at some positions. Spans at the others in `vacated` go."""
    # By way of negative ids, so that two elements can swap their positions.
    database.executemany(
        "UPDATE attempts SET job = ?, position = ? WHERE job = ? AND position = ?",
        [(-place.job, place.number, job, position) for position, place in places.items()],
    )
    database.execute("UPDATE attempts SET job = -job WHERE job < 0")
    spans = database.execute("SELECT * FROM spans WHERE job = ?", (job,)).fetchall()
    database.execute("DELETE FROM spans WHERE job = ?", (job,))
    rows = []
    for span in map(SpanRow._make, spans):
        whole = IdSet([(span.start, span.stop)])
        leaving = whole & vacated
        parts = {job: whole - leaving}
        for place in sorted(filter(None, map(places.get, leaving))):
            parts.setdefault(place.job, IdSet()).add(place.number)
        rows += [
            span._replace(job=owner, start=start, stop=stop)
            for owner, positions in parts.items()
            for start, stop in positions.ranges()
        ]
    insert(database, "INSERT INTO spans", rows)


def move_events(database: sqlite3.Connection, job: int, places: Mapping[int, Place]) -> None:
    """`places` is by index."""
    query = "SELECT sequence, element FROM events WHERE job = ? AND element IS NOT NULL"
    events = database.execute(query, (job,)).fetchall() if places else []
    database.executemany(
        "UPDATE events SET job = ?, element = ? WHERE sequence = ?",
        [(*places[index], sequence) for sequence, index in events if index in places],
    )
