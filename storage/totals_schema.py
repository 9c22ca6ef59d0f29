"""The table that counts jobs and elements by state, so that no query looks at each job.

Triggers keep one row of sums in step with `jobs`, inside whatever transaction changes it. The
sums leave out the workers of fan-outs. A purged job stays in them, as its outcome still counts.
"""

from nestor.protocol.states import PENDING, STATES

# What one job adds to each sum. `@` stands for its row.
_TERMS = {
    **{f"{state}_jobs": f"@state = '{state}'" for state in STATES},
    **{state: f"@{state}" for state in STATES},
    PENDING: "@size - @running - @completed - @failed - @timeout - @cancelled",
    "with_failures": "@failed OR @timeout",
}


def _sums(change: str) -> str:
    return ", ".join(
        f"{name} = {name} "
        + change.format(old=term.replace("@", "old."), new=term.replace("@", "new."))
        for name, term in _TERMS.items()
    )


FROM_SCRATCH = "SELECT {}, 0 AS purged FROM jobs WHERE NOT is_worker".format(
    ", ".join(f"ifnull(sum({term.replace('@', '')}), 0) AS {name}" for name, term in _TERMS.items())
)
SCHEMA = f"""
CREATE TABLE totals AS {FROM_SCRATCH};
CREATE TRIGGER count_new AFTER INSERT ON jobs WHEN NOT new.is_worker
    BEGIN UPDATE totals SET {_sums("+ ({new})")}; END;
CREATE TRIGGER count_changed AFTER UPDATE OF state, {", ".join(STATES[1:])} ON jobs
    WHEN NOT new.is_worker BEGIN UPDATE totals SET {_sums("+ ({new}) - ({old})")}; END;
CREATE TRIGGER count_purged AFTER DELETE ON jobs WHEN NOT old.is_worker
    BEGIN UPDATE totals SET purged = purged + 1; END;
"""
