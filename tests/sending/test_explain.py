"""explain_message names the right reason for each way that a message can be held or skipped."""

from datetime import timedelta

from tests.harness import Hang, wait_for
from tests.harness.errors import refused
from tests.sending.support import (
    NO_RETRY,
    RETRY_LATE,
    deliver,
    explain,
    first_attempt,
    now,
    wait_endpoint,
    wait_fanned_out,
)


def assert_explained(db, message, state, *words):
    """For a tenant with one endpoint, or none."""
    wait_for(lambda: [row.state for row in explain(db, message).values()] == [state], f"the state {state}")
    [row] = explain(db, message).values()
    assert [word for word in words if word not in row.reason] == [], row.reason


def test_there_is_a_row_for_each_endpoint_of_the_tenant(db, receiver):
    def endpoint(path="/", **options):
        return db.create_endpoint(receiver.url(path), **options).id

    receiver.script("/down", 503)
    receiver.script("/slow", Hang())
    expected = {
        endpoint(): ("succeeded", "delivered at"),
        endpoint("/slow"): ("delivering", "attempt 1"),
        endpoint("/down", retry_policy=RETRY_LATE): ("retrying", "503"),
        endpoint("/down", retry_policy=NO_RETRY): ("dead", "503"),
        endpoint(event_types=["invoice.*"]): ("no_match", "invoice.*"),
        endpoint(filter={"path": "data.total", "op": "exists"}): ("filtered", "filter"),
        (paused := endpoint()): ("paused", "enable_endpoint"),
        (disabled := endpoint()): ("skipped", "was disabled"),
    }
    endpoint(tenant="other")
    db.call("pause_endpoint", paused)
    db.call("disable_endpoint", disabled)
    message = db.send()
    expected[endpoint()] = ("skipped", "before the endpoint was created")
    db.wait_attempts(3)
    wait_fanned_out(db)

    rows = explain(db.as_new_role("hookline_reader"), message)
    assert {id: row.state for id, row in rows.items()} == {id: state for id, (state, _) in expected.items()}
    assert [rows[id] for id, (_, words) in expected.items() if words not in rows[id].reason] == []


def test_no_endpoints_and_no_such_message(db):
    assert_explained(db, db.send(), "no_endpoints", "acme")
    with refused("not_found", "msg_unknown"):
        explain(db, "msg_unknown")


def test_before_fan_out(db, receiver):
    db.create_endpoint(receiver.url())
    db.wait("SELECT bool_and(state = 'running') FROM hookline.workers")
    with db.connection.transaction():
        assert_explained(db, db.send(), "undispatched")
    scheduled = db.send(deliver_at=now(db) + timedelta(days=1))
    assert_explained(db, scheduled, "scheduled", db.value("SELECT max(deliver_at)::text FROM hookline.messages"))
    db.call("cancel_message", scheduled)
    assert_explained(db, scheduled, "cancelled")
    db.call("erase_message", scheduled)
    assert_explained(db, scheduled, "erased")


def test_behind_an_ordered_message_and_then_cancelled(db, receiver):
    db.create_endpoint(receiver.script("/", 500), retry_policy=RETRY_LATE)
    head, _, third = (db.send(ordering_key="key") for _ in range(3))
    assert_explained(db, third, "ordered", head)
    db.call("cancel_delivery", db.deliveries(third)[0].id)
    assert_explained(db, third, "cancelled")


def test_circuit_open_and_then_disabled(db, receiver):
    db.configure(circuit_failures=1, circuit_open="1h")
    endpoint = db.create_endpoint(receiver.script("/", 500), retry_policy=NO_RETRY)
    first_attempt(db)
    wait_endpoint(db, endpoint.id, "circuit_state = 'open'")
    message = db.send()
    assert_explained(db, message, "circuit_open", db.value("SELECT circuit_open_until::text FROM hookline.endpoints"))
    db.call("disable_endpoint", endpoint.id, "unpaid invoice")
    assert_explained(db, message, "disabled", "unpaid invoice")


def test_rate_limited(db, receiver):
    db.create_endpoint(receiver.url(), rate_limit={"per_second": 0.01})
    deliver(db, receiver)
    assert_explained(db, db.send(), "rate_limited", "0.01")


def test_at_max_in_flight(db, receiver):
    db.create_endpoint(receiver.script("/", Hang()), max_in_flight=2)
    db.send_many(2)
    receiver.wait(2)
    assert_explained(db, db.send(), "at_capacity", "max_in_flight of 2")


def test_waiting_for_a_slot_of_the_worker(db, receiver):
    db.create_endpoint(receiver.script("/", Hang()))
    with db.cluster.reloaded({"hookline.concurrency": 1}):
        db.send()
        receiver.wait()
        assert_explained(db, db.send(), "due")


def test_unverified(db, receiver):
    db.configure(require_verified_endpoints=True)
    db.create_endpoint(receiver.url())
    assert_explained(db, db.send(), "unverified", "verify_endpoint")


def test_a_test_send_for_another_endpoint(db, receiver):
    chosen, other = db.create_endpoint(receiver.url()), db.create_endpoint(receiver.url())
    row = explain(db, db.call("send_test", chosen.id))[other.id]
    assert row.state == "skipped"
    assert chosen.id in row.reason


def test_patterns_that_changed_since_and_then_a_replay(db, receiver):
    start = now(db)
    endpoint = db.create_endpoint(receiver.url(), event_types=["invoice.*"])
    message = db.send()
    wait_fanned_out(db)
    db.call("update_endpoint", endpoint.id, {"event_types": None})
    assert_explained(db, message, "skipped", "replay")
    db.call("replay", endpoint.id, start)
    assert_explained(db, message, "succeeded")


def test_what_stops_the_whole_database(db, receiver):
    db.create_endpoint(receiver.script("/", 500), retry_policy=RETRY_LATE)
    queued = first_attempt(db).message_id
    with db.cluster.reloaded({"hookline.enabled": False}):
        assert_explained(db, queued, "no_worker", "hookline.health")
        fresh = db.send()
        assert_explained(db, fresh, "no_worker", "hookline.health")
        db.call("pause")
    for message in [queued, fresh]:
        assert_explained(db, message, "paused", "hookline.resume()")


def test_a_restored_copy(db, receiver):
    db.create_endpoint(receiver.script("/", 500), retry_policy=RETRY_LATE)
    message = first_attempt(db).message_id
    copy = db.cluster.create_database(extension=False)
    try:
        db.cluster.psql(copy.name, db.cluster.tool("pg_dump", db.name).stdout)
        assert_explained(copy, message, "paused", "restored")
    finally:
        db.cluster.drop_database(copy.name)
