"""Answers that are worked out in steps or from totals equal those that a plain reading gives."""

from nestor.storage.jobs import queries


def test_the_events_of_an_element_are_found_on_any_page(client, monkeypatch):
    client.submit(["true"], array=20).wait()
    live = list(client.events("1_17"))
    assert [event.kind for event in live] == ["submitted", "started", "completed", "completed"]
    client.stop()
    monkeypatch.setattr(queries, "SIFTED_EVENTS", 3)
    assert list(client.events("1_17")) == live
