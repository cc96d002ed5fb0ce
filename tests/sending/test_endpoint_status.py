"""Pausing, disabling and enabling an endpoint, and what becomes of its work when it is changed or deleted."""

from tests.harness import Hang, Reply
from tests.harness.errors import refused
from tests.sending.support import (
    RETRY_LATE,
    RETRY_SOON,
    deliver,
    endpoint_row,
    first_attempt,
    stays_at,
    wait_fanned_out,
)


def test_a_paused_endpoint_queues_events_until_it_is_enabled(db, receiver):
    paused = db.create_endpoint(receiver.url("/paused"))
    db.create_endpoint(receiver.url("/other"))
    assert [db.call("pause_endpoint", paused.id) for _ in range(2)] == [True, False]
    messages = db.send_many(5)
    receiver.wait(5, "/other")
    stays_at(receiver, 0, "/paused")
    assert endpoint_row(db, paused.id).status == "paused"

    assert [db.call("enable_endpoint", paused.id) for _ in range(2)] == [True, False]
    db.wait_drained()
    assert sorted(receiver.ids("/paused")) == sorted(messages)


def test_a_disabled_endpoint_holds_its_work_and_takes_no_more(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", 500, 200), retry_policy=RETRY_LATE)
    held = first_attempt(db)
    assert db.call("disable_endpoint", endpoint.id, "unpaid invoice") is True
    assert db.call("disable_endpoint", endpoint.id, "another reason") is False
    row = endpoint_row(db, endpoint.id)
    assert (row.status, row.disabled_reason) == ("disabled", "unpaid invoice")

    db.call("retry_delivery", held.delivery_id)
    skipped = db.send()
    wait_fanned_out(db)
    stays_at(receiver, 1)

    db.call("enable_endpoint", endpoint.id)
    db.wait_drained()
    assert receiver.ids() == [held.message_id] * 2
    assert db.deliveries(skipped) == []
    assert endpoint_row(db, endpoint.id).disabled_reason is None


def test_a_late_fan_out_goes_by_when_the_event_was_due(db, receiver):
    # Nothing is fanned out before the commit, by which time the endpoint is enabled again.
    with db.connection.transaction():
        db.send({"when": "before it was created"})
        endpoint = db.create_endpoint(receiver.url())
        before = db.send()
        db.call("disable_endpoint", endpoint.id)
        db.send({"when": "while it was disabled"})
        db.call("enable_endpoint", endpoint.id)
        after = db.send()
    db.wait_drained()
    assert sorted(receiver.ids()) == sorted([before, after])


def test_an_event_due_before_the_disable_is_held(db, receiver):
    endpoint = db.create_endpoint(receiver.url())
    with db.connection.transaction():
        message = db.send()
        db.call("disable_endpoint", endpoint.id)
    db.wait_status(message, "pending")
    stays_at(receiver, 0)
    db.call("enable_endpoint", endpoint.id)
    db.wait_status(message)


def test_a_pause_stops_a_backlog_that_is_flowing(db, receiver):
    hang = Hang()
    endpoint = db.create_endpoint(receiver.script("/", hang), max_in_flight=2)
    db.send_many(20)
    receiver.wait(2)
    db.call("pause_endpoint", endpoint.id)
    hang.release()
    db.wait_attempts(2)
    stays_at(receiver, 2)
    db.call("enable_endpoint", endpoint.id)
    db.wait_drained()
    assert len(set(receiver.ids())) == receiver.count() == 20


def test_a_pause_that_is_rolled_back_has_no_effect(db, receiver):
    endpoint = db.create_endpoint(receiver.url())
    with db.connect(autocommit=False) as admin:
        admin.execute("SELECT hookline.pause_endpoint(%s)", [endpoint.id])
        deliver(db, receiver)
        admin.rollback()
    deliver(db, receiver)


def test_pending_work_uses_updated_options(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/old", 500), retry_policy=RETRY_LATE, headers={"X-Old": "1"})
    failed = first_attempt(db)
    changes = {"url": receiver.url("/new"), "headers": {"X-New": "2"}}
    assert [db.call("update_endpoint", endpoint.id, changes) for _ in range(2)] == [True, False]
    db.call("retry_delivery", failed.delivery_id)
    [request] = receiver.wait(1, "/new")
    assert (request.id, request.headers["x-new"]) == (failed.message_id, "2")
    assert "x-old" not in request.headers
    assert request.verifies(endpoint.secret)


def test_deleting_an_endpoint_cancels_its_work_and_keeps_history(db, receiver):
    hang = Hang(Reply(500))
    endpoint = db.create_endpoint(receiver.script("/", 200, hang), retry_policy=RETRY_SOON, max_in_flight=1)
    delivered = deliver(db, receiver).id
    db.send_many(3)
    receiver.wait(2)
    wait_fanned_out(db)
    assert [db.call("delete_endpoint", endpoint.id) for _ in range(2)] == [True, False]
    hang.release()
    db.wait_attempts(2)
    stays_at(receiver, 2)
    assert [row.status for row in db.deliveries(delivered)] == ["succeeded"]
    assert sorted(row.status for row in db.deliveries()) == ["cancelled"] * 3 + ["succeeded"]


def test_an_unknown_endpoint_is_not_found(db):
    for function in ["pause_endpoint", "disable_endpoint", "enable_endpoint", "endpoint_secret", "rotate_secret"]:
        with refused("not_found", "ep_unknown"):
            db.call(function, "ep_unknown")
        with refused("invalid_option", "NULL"):
            db.call(function, None)
