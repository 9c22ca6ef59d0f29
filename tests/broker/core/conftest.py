import pytest


@pytest.fixture
def cluster(simulated):
    """One simulated node of four cores."""
    return simulated()


@pytest.fixture
def client(cluster):
    return cluster.client
