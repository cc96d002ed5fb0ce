"""The tests in this folder run with two workers, so that no rule can rely on there being only one."""

from collections.abc import Iterator

import pytest

from tests.conftest import fresh_database, loopback_cluster
from tests.harness import Authority, Cluster, Database, Install


@pytest.fixture(scope="package")
def cluster(install: Install, ca: Authority) -> Iterator[Cluster]:
    with loopback_cluster(install, ca, {"hookline.workers": 2, "max_worker_processes": 16}) as cluster:
        cluster.config["hookline.secrets_dir"] = cluster.write_file("secrets/.keep", "").parent
        yield cluster.start()


@pytest.fixture
def db(cluster: Cluster) -> Iterator[Database]:
    with fresh_database(cluster) as database:
        database.wait_workers(2)
        yield database


@pytest.fixture(scope="module")
def module_db(cluster: Cluster) -> Iterator[Database]:
    """For tables of cases that leave nothing behind."""
    with fresh_database(cluster) as database:
        yield database
