from nestor.protocol.ids import parse_id
from nestor.protocol.outputs import batches, by_job


def test_a_batch_names_its_members_and_no_others():
    jobs = ["1_1", "1_2", "1_9", "1_3", "2", "2/1_4", *(f"3_{n}" for n in range(0, 1800, 3))]
    found = list(batches(jobs))
    assert [job for _, members in found for job in members] == jobs
    assert [len(members) for _, members in found] == [3, 1, 1, 1, 250, 250, 100]
    for batch, members in found[:2] + found[4:]:
        array, _, ranges = parse_id(batch)
        named = [n for first, last, _ in ranges for n in range(first, last + 1)]
        assert [f"{array}_{n}" for n in named] == members


def test_silent_jobs_unread_pieces_and_notices_shift_nothing():
    owners = ["1_[1-4]", "1_2", "1_2", "1_4"]
    pieces = [(job, 0, "stdout", b"") for job in owners]
    each = by_job(pieces, ["1_1", "1_2", "1_3", "1_4"])
    assert [next(own, [None])[0] for own in each] == ["1_[1-4]", "1_2", None, "1_4"]
