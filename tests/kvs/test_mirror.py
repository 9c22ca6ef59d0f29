"""A chain of mirrors, with updates that are late, repeated or missed."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from nestor.kvs import mirror
from nestor.kvs.keys import ABSENT
from nestor.kvs.mirror import Mirror, summarise
from nestor.protocol.store import Update

KEYS = "abcd"
WRITES = st.dictionaries(
    st.sampled_from(KEYS), st.sampled_from([None, b"x", b"y", bytes(2000)]), min_size=1
)
ASKS = st.tuples(st.integers(1, 2), st.sets(st.sampled_from(KEYS)))


@settings(deadline=None, max_examples=150)
@given(events=st.lists(WRITES | ASKS | st.integers(0, 5), max_size=40))
@patch.multiple(mirror, PAGE_BYTES=300, CACHE_BYTES=3000)
def test_a_mirror_holds_only_what_was_true_at_its_version(events):
    mirrors, states, sent = [Mirror(), Mirror(), Mirror()], [dict.fromkeys(KEYS, ABSENT)], []
    for event in events:
        versions = [each.version for each in mirrors]
        if isinstance(event, dict):
            version = len(states)
            new = {key: (version, value) if value else ABSENT for key, value in event.items()}
            states.append(states[-1] | new)
            entries = [(key, *stored) for key, stored in new.items()]
            mirrors[0].apply(Update(version - 1, version, [summarise(version, event)], entries))
        elif isinstance(event, tuple):
            level, keys = event
            sent.insert(0, (level, mirrors[level - 1].update_since(versions[level], keys)))
        elif event < len(sent):
            level, update = sent[event]
            mirrors[level].apply(update)
            assert mirrors[level].version == max(versions[level], update.version)
        for each in mirrors:
            assert all(each.get(key) in (None, states[each.version][key]) for key in KEYS)


def test_small_values_come_with_the_news_and_large_ones_on_request():
    upper, lower, writes = Mirror(), Mirror(), {"small": b"x", "large": bytes(2000)}
    upper.apply(Update(0, 1, [summarise(1, writes)], [("large", 1, writes["large"])]))
    lower.apply(upper.update_since(0))
    assert (lower.get("small"), lower.get("large")) == ((1, b"x"), None)
    lower.apply(upper.update_since(1, ["large"]))
    assert lower.get("large") == (1, writes["large"])
