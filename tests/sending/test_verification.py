"""Proving that a customer owns an endpoint."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import Hang, Reply, wait_for
from tests.harness.errors import refused
from tests.sending.support import deliver, endpoint_row, stays_at


def echo(request):
    return Reply(body=f'{{"challenge": "{request.data.get("challenge")}"}}')


def test_a_reply_with_the_challenge_verifies(db, receiver):
    auth = {"type": "bearer", "token": "t0ken"}
    endpoint = db.create_endpoint(receiver.script("/", echo), event_types=["order.*"], auth=auth)
    assert endpoint_row(db, endpoint.id).verified_at is None
    assert [db.call("verify_endpoint", endpoint.id) for _ in range(2)] == [(True, None)] * 2
    assert endpoint_row(db, endpoint.id).verified_at is not None

    first, second = receiver.requests()
    assert first.json["type"] == "endpoint.verification"
    assert first.verifies(endpoint.secret)
    assert first.headers["authorization"] == "Bearer t0ken"
    assert first.data["challenge"] != second.data["challenge"]


def test_any_other_reply_does_not_verify(db, receiver):
    for answer, words in [
        (Reply(body="ok"), "challenge"),
        (lambda request: Reply(500, request.data["challenge"]), "500"),
        (Reply(307, headers={"location": receiver.script("/echo", echo)}), "redirect"),
        (Hang(), "time"),
    ]:
        endpoint = db.create_endpoint(receiver.script("/", answer), timeout="1s")
        verified, error = db.call("verify_endpoint", endpoint.id)
        assert verified is False
        assert words in error
        assert endpoint_row(db, endpoint.id).verified_at is None
    assert receiver.count("/echo") == 0


def test_verification_works_when_responses_are_not_stored(db, receiver):
    db.configure(max_response_bytes=0)
    assert db.call("verify_endpoint", db.create_endpoint(receiver.script("/", echo)).id).verified


def test_only_a_new_url_clears_the_verification(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", echo))
    db.call("verify_endpoint", endpoint.id)
    db.call("update_endpoint", endpoint.id, {"description": "billing", "url": receiver.url()})
    db.call("rotate_secret", endpoint.id)
    assert endpoint_row(db, endpoint.id).verified_at is not None
    db.call("update_endpoint", endpoint.id, {"url": receiver.url("/elsewhere")})
    assert endpoint_row(db, endpoint.id).verified_at is None


def test_a_url_that_changes_during_the_wait_is_not_verified(db, receiver):
    hang = Hang()
    endpoint = db.create_endpoint(receiver.script("/", hang))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(db.session().call, "verify_endpoint", endpoint.id)
        hang.then = echo(receiver.wait()[0])
        db.execute("SET lock_timeout = '5s'")
        db.call("update_endpoint", endpoint.id, {"url": receiver.url("/elsewhere")})
        hang.release()
        assert call.result().verified is False
    assert endpoint_row(db, endpoint.id).verified_at is None


def test_the_wait_can_be_cancelled(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", Hang(), echo), timeout="5min")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(db.call, "verify_endpoint", endpoint.id)
        receiver.wait()
        db.connection.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            call.result(timeout=10)
    wait_for(lambda: receiver.active() == 0, "the request to be dropped")
    assert db.call("verify_endpoint", endpoint.id).verified


def test_a_transaction_that_has_written_is_refused(db, receiver):
    endpoint = db.create_endpoint(receiver.script("/", echo))
    with refused("transaction_has_written"), db.connection.transaction():
        db.send()
        db.call("verify_endpoint", endpoint.id)
    assert receiver.count() == 0


def test_required_verification_holds_all_but_test_sends(db, receiver):
    db.configure(require_verified_endpoints=True)
    endpoint = db.create_endpoint(receiver.script("/", echo))
    held = db.send()
    db.wait_status(held, "pending")
    db.wait_status(db.call("send_test", endpoint.id))
    stays_at(receiver, 1)

    db.call("verify_endpoint", endpoint.id)
    db.wait_status(held)
    deliver(db, receiver)

    db.call("update_endpoint", endpoint.id, {"url": receiver.url("/elsewhere")})
    held_again = db.send()
    stays_at(receiver, 0, "/elsewhere")
    db.configure(require_verified_endpoints=False)
    db.wait_status(held_again)
