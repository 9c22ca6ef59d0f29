"""Short ways to ask a client, real or simulated, what tests often want to know."""


def final_states(client, *jobs):
    return [status.state for status in client.wait(*jobs)]


def event_kinds(client, job=None):
    return [event.kind for event in client.events(job)]


def total(client, pool="core"):
    return client.resources()["total"].get(pool, 0)


def free(client, pool="core"):
    return client.resources()["free"][pool]
