"""Two elastic children share four cores, which go to whichever has work waiting.

Each starts with one core and may have three. The survey grows to count primes block by block. The
follow-up then has one job of three tasks, which starts once the idle survey has given cores back.
"""

from nestor.api import start

# Counts the primes among 100,000 numbers: `factor` prints a prime with one factor.
COUNT = "seq ${block}00000 ${block}99999 | factor | awk 'NF == 2' | wc -l"

with start(cores=4) as root:
    jobs = {
        name: root.batch(name=name, tasks=1, elastic="1:3", keep_alive=True)
        for name in ("survey", "follow-up")
    }
    survey, follow_up = (job.child() for job in jobs.values())

    blocks = survey.submit(["sh", "-c", f"block=$NESTOR_ARRAY_INDEX; {COUNT}"], array=range(27))
    blocks.wait()
    rest = follow_up.submit(["sh", "-c", f"block=$((27 + NESTOR_RANK)); {COUNT}"], tasks=3)
    rest.wait()

    counts = blocks.stdout().split() + rest.stdout().split()
    print(f"{sum(map(int, counts)):,} primes below {len(counts) * 100_000:,}")
    names = {job.id: name for name, job in jobs.items()}
    for event in root.events():
        if event.job in names and event.kind in ("grown", "shrunk"):
            print(f"the {names[event.job]} has {event.kind} by {event.detail}")
    survey.stop()
    follow_up.stop()
