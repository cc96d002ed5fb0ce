"""Tests that need no database of their own share one that has the listener, each with a source of its own."""

import uuid
from collections.abc import Iterator

import pytest

from tests.conftest import fresh_database, loopback_cluster, watched
from tests.harness import Authority, Database, Install
from tests.harness.listener import SECRET, Listener


@pytest.fixture(scope="package")
def running_listener(install: Install, ca: Authority) -> Iterator[Listener]:
    with loopback_cluster(install, ca) as cluster, fresh_database(cluster) as db, Listener(db).running() as listener:
        yield listener


@pytest.fixture
def listener(running_listener: Listener) -> Iterator[Listener]:
    with watched(running_listener.db.cluster):
        yield running_listener


@pytest.fixture
def shared(listener: Listener) -> Database:
    return listener.db


@pytest.fixture
def name() -> str:
    """For a source, and whatever else a test creates in the shared database."""
    return f"s{uuid.uuid4().hex[:10]}"


@pytest.fixture
def source(shared: Database, name: str) -> str:
    shared.call("create_source", name, "github", [SECRET])
    return name


@pytest.fixture
def inbox(db: Database) -> Database:
    """A fresh database with the source `hub`."""
    db.call("create_source", "hub", "github", [SECRET])
    return db
