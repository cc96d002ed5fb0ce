"""The shards on a node share its worker's connections, and one that moves gives up only its own requests."""

import contextlib

import pytest

from tests.destinations.targets import Nats, Redis
from tests.harness import Hang, brokers, wait_for

pytestmark = pytest.mark.citus


@pytest.fixture
def neighbours(citus, db):
    """Two tenants in different shards of the first node."""
    names = [name for name in map(str, range(50)) if citus.node_of(db, name) is citus.nodes[0]]
    first, second = {citus.shard_of(db, name): name for name in names}.values()
    return first, second


def send_in_turns(db, tenants):
    sent = []
    for tenant in tenants * 5:
        sent.append(db.send(tenant=tenant))
        db.wait_status(sent[-1])
    return sent


def test_shards_share_a_connection_to_a_receiver(db, receiver, neighbours):
    for tenant in neighbours:
        db.create_endpoint(receiver.url(), tenant)
    assert send_in_turns(db, neighbours) == receiver.ids()
    assert receiver.connections == 1


@pytest.mark.parametrize("kind", [Redis, Nats])
def test_shards_share_a_connection_to_a_broker_which_outlasts_a_move(citus, db, ca, neighbours, kind):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(brokers.redis_server(ca) if kind is Redis else brokers.nats_server())
        target = kind(lambda _: server, stack)
        target.declare(db)
        for tenant in neighbours:
            target.endpoint(db, tenant)
        sent = send_in_turns(db, neighbours)
        assert target.count("connections") == 1

        citus.move(db, citus.shard_of(db, neighbours[0]), citus.nodes[1], "block_writes")
        sent += send_in_turns(db, neighbours[1:])
        assert target.ids() == sent
    assert db.value("SELECT count(*) FROM hookline.attempts") == len(sent)


def test_a_shard_that_moves_ends_its_own_request_and_no_other(citus, db, receiver, neighbours):
    moving, staying = neighbours
    for tenant in neighbours:
        db.create_endpoint(receiver.script(f"/{tenant}", Hang(), 200), tenant, timeout="60s")
    message, _ = (db.send(tenant=tenant) for tenant in neighbours)
    receiver.wait(2)

    citus.move(db, citus.shard_of(db, moving), citus.nodes[1], "block_writes")
    db.wait_status(message)
    wait_for(lambda: receiver.active(f"/{moving}") == 0)
    assert receiver.peak(f"/{moving}") == 1
    assert (receiver.count(f"/{staying}"), receiver.active(f"/{staying}")) == (1, 1)


def test_a_reload_applies_to_the_connections_of_every_shard(citus, db, receiver, neighbours):
    for tenant in neighbours:
        db.create_endpoint(receiver.url(), tenant)
    send_in_turns(db, neighbours)
    with citus.nodes[0].reloaded({"hookline.allow_http": False}):
        for tenant in neighbours:
            db.send(tenant=tenant)
        db.wait("SELECT count(DISTINCT tenant_id) = 2 FROM hookline.attempts WHERE error_kind = 'blocked'")
        assert receiver.count() == 10
