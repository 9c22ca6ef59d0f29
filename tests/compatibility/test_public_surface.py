"""What a release has offered stays, and nothing becomes public by accident."""

from support import public_surface


def test_the_public_surface_is_the_pinned_one():
    current, pinned = public_surface.current(), public_surface.pinned()
    # A verb that no longer needs its word still takes it, as its line `word …` says.
    still_met = {f"{line} WORD" for line in current if line.startswith("verb ")}
    lost = sorted(set(pinned) - set(current) - still_met)
    assert not lost, "users' programs rely on these:\n" + "\n".join(lost)
    added = sorted(set(current) - set(pinned))
    assert not added, (
        "if these are meant to be public for good, pin them with "
        "`PYTHONPATH=tests python -m support.public_surface`:\n" + "\n".join(added)
    )


def test_every_verb_that_prints_json_has_its_keys_pinned():
    for words, command in public_surface.verbs():
        if any(parameter.name == "as_json" for parameter in command.params):
            sampled = (f"nestor {each}".startswith(f"{words} ") for each in public_surface.REPORTS)
            assert any(sampled), f"add a run of `{words}` to REPORTS in support/public_surface.py"
