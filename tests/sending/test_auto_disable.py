"""Endpoints that Hookline disables by itself."""

from datetime import timedelta

from tests.harness import Hang, Reply, holds_for
from tests.sending.support import (
    RETRY_LATE,
    RETRY_SOON,
    deliver,
    endpoint_row,
    event_types,
    first_attempt,
    fixed,
    stays_at,
    wait_endpoint,
)


def test_a_410_disables_the_endpoint_and_holds_its_work(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", 410, 200), retry_policy=RETRY_SOON, max_in_flight=1)
    messages = db.send_many(5)
    assert "410" in wait_endpoint(db, endpoint.id, "status = 'disabled'").disabled_reason
    stays_at(receiver, 1)
    assert event_types(db) == ["endpoint.disabled"]

    db.call("enable_endpoint", endpoint.id)
    db.wait_drained()
    assert sorted(receiver.ids()[1:]) == sorted(messages)


def test_many_410s_at_once_disable_it_once(db, receiver):
    hang = Hang(Reply(410))
    endpoint = db.create_endpoint(receiver.script("/", hang))
    db.send_many(5)
    receiver.wait(5)
    hang.release()
    db.wait_attempts(5)
    wait_endpoint(db, endpoint.id, "status = 'disabled'")
    assert event_types(db) == ["endpoint.disabled"]


def test_a_410_from_the_previous_url_does_not_disable(db, receiver):
    hang = Hang(Reply(410))
    endpoint = db.create_endpoint(receiver.script("/old", hang), retry_policy=RETRY_SOON)
    message = db.send()
    receiver.wait()
    db.call("update_endpoint", endpoint.id, {"url": receiver.url("/new")})
    hang.release()
    db.wait_status(message)
    assert endpoint_row(db, endpoint.id).status == "enabled"


def test_a_410_waits_for_an_open_transaction_on_the_endpoint(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", 410), retry_policy=RETRY_LATE)
    db.create_endpoint(receiver.url("/other"))
    with db.connect(autocommit=False) as admin:
        admin.execute("SELECT hookline.rotate_secret(%s)", [endpoint.id])
        db.send()
        receiver.wait(2)
        db.send()
        receiver.wait(2, "/other")
    wait_endpoint(db, endpoint.id, "status = 'disabled'")


def test_disable_on_gone_can_be_turned_off(db, receiver):
    db.configure(disable_on_gone=False)
    endpoint = db.create_endpoint(receiver.script("/", 410, 200), retry_policy=RETRY_SOON)
    db.wait_status(db.send())
    assert endpoint_row(db, endpoint.id).status == "enabled"


def test_a_period_of_nothing_but_failures_disables(db, receiver):
    db.configure(auto_disable_after="700ms", circuit_failures=3, circuit_open="100ms")
    endpoint = db.create_endpoint(receiver.script("/", 500), retry_policy=fixed("50ms"))
    message = db.send()
    row = wait_endpoint(db, endpoint.id, "status = 'disabled'")
    assert row.disabled_at - db.attempts()[0].started_at >= timedelta(milliseconds=700)
    assert "fail" in row.disabled_reason
    stays_at(receiver, receiver.count())

    # Enabling forgets the period, so one more failure does not disable it again.
    receiver.script("/", 500, 200)
    db.call("enable_endpoint", endpoint.id)
    db.wait_status(message)


def test_a_success_starts_the_period_again(db, receiver):
    db.configure(auto_disable_after="500ms")
    endpoint = db.create_endpoint(receiver.script("/", 500, Reply(delay=0.6), 500), retry_policy=RETRY_LATE)
    first_attempt(db)
    deliver(db, receiver)
    assert first_attempt(db).status_code == 500
    holds_for(lambda: endpoint_row(db, endpoint.id).status == "enabled", seconds=0.2)
