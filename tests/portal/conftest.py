"""Most of these tests share a database that has the listener, each with a tenant of its own."""

import uuid

import pytest

from tests.conftest import fresh_database, loopback_cluster, watched
from tests.harness.listener import Listener
from tests.harness.portal import Portal, listener_door, sql_door


@pytest.fixture(scope="package")
def listener(install, ca):
    with loopback_cluster(install, ca) as cluster:
        cluster.config["hookline.secrets_dir"] = cluster.write_file("secrets/token", "from-a-file-of-the-server").parent
        with fresh_database(cluster) as db, Listener(db).running() as listener:
            yield listener


@pytest.fixture(scope="package")
def application(listener):
    """A session with no more rights than an application needs to mount the portal."""
    return listener.db.as_new_role("hookline_portal")


@pytest.fixture
def shared(listener):
    """Afterwards it has the default settings, no endpoint and no catalog again."""
    with watched(listener.db.cluster):
        yield listener.db
    listener.db.execute("""
        SELECT hookline.delete_tenant(tenant_id) FROM hookline.tenants;
        SELECT hookline.configure(name, NULL::text) FROM hookline.settings WHERE value <> default_value;
        SELECT hookline.drop_event_type(name) FROM hookline.event_types""")


@pytest.fixture
def tenant():
    return f"tenant-{uuid.uuid4().hex[:10]}"


@pytest.fixture(params=["sql", "listener"])
def door(request, shared, listener, application):
    return sql_door(application) if request.param == "sql" else listener_door(listener)


@pytest.fixture
def portal(shared, listener, tenant):
    return Portal(listener_door(listener), shared.call("portal_token", tenant))
