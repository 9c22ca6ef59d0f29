import pytest

from nestor.api import connect


@pytest.fixture
def emulate(nestor, monkeypatch):
    """Starts a root of emulated nodes, and returns its client."""
    monkeypatch.chdir(nestor.cwd)
    clients = []

    def start(nodes, *options, cores=1):
        shape = ("--emulate", "--nodes", nodes, "--cores", cores)
        clients.append(connect(nestor.start(*shape, "--grace", "0.5s", *options)))
        return clients[-1]

    yield start
    for client in clients:
        client.close()
