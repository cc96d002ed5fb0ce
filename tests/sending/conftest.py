"""The tests in this folder run with two workers, so that no rule can rely on there being only one."""

from collections.abc import Callable, Iterator

import pytest

from tests.conftest import fresh_database, loopback_cluster
from tests.harness import Authority, Cluster, Database, Install, Receiver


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


@pytest.fixture(scope="package")
def tenants_of_worker(cluster: Cluster) -> Callable[..., list[str]]:
    """Gives so many names of tenants that worker 0 or 1 serves, as found by trying them."""
    with fresh_database(cluster) as db, Receiver() as receiver:
        db.wait_workers(2)
        for tenant in (f"tenant-{number:02}" for number in range(64)):
            db.create_endpoint(receiver.url(), tenant)
            db.send(tenant=tenant)
        db.wait_attempts(64)
        query = "SELECT array_agg(tenant_id ORDER BY tenant_id) FROM hookline.attempts GROUP BY worker ORDER BY worker"
        served = db.column(query)
    assert len(served) == 2
    return lambda worker, count=1: served[worker][:count]
