"""Each server starts when a test first needs it, and serves the rest of the run."""

import contextlib

import pytest

from tests.harness import Authority, brokers

from .aws import ISOLATED, moto_server
from .kafka import MockCluster


@pytest.fixture(scope="session")
def broker_ca():
    """One that the clusters do not trust by themselves."""
    return Authority()


@pytest.fixture(scope="session")
def redis_ports(broker_ca):
    with brokers.redis_server(broker_ca) as ports:
        yield ports


@pytest.fixture(scope="session")
def nats_port():
    with brokers.nats_server() as port:
        yield port


@pytest.fixture(scope="session")
def rabbitmq_ports(broker_ca):
    with brokers.rabbitmq_server(broker_ca) as ports:
        yield ports


@pytest.fixture(scope="session")
def kafka_cluster():
    with MockCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def moto():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ISOLATED.items():
            patch.setenv(name, value)
        with moto_server() as server:
            yield server


@pytest.fixture
def make(request):
    """Takes a class of targets.py."""
    with contextlib.ExitStack() as stack:
        yield lambda kind, **options: kind(request.getfixturevalue, stack, **options)
