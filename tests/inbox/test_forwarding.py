"""forward_to_tenant sends each stored event on through the outbox, once."""

import base64

import pytest

from tests.harness.listener import SECRET
from tests.inbox.support import event, receive, wait_event


def test_an_event_is_forwarded_once_through_duplicates_and_replays(listener, name, receiver):
    db, body = listener.db, b'{"z": 123456789012345678901234567890,  "a": "\\u0000"}'
    endpoint = db.create_endpoint(receiver.url(), name)
    db.call("create_source", name, "github", [SECRET], {"forward_to_tenant": name})

    (event_id,) = {listener.post(name, body, delivery="d1", event="orders/create").json["id"] for _ in range(3)}
    wait_event(db, event_id, "ignored")
    db.call("replay_inbox", event_id)
    stored = wait_event(db, event_id, "ignored")

    (request,) = receiver.wait()
    assert db.column("SELECT id FROM hookline.messages WHERE tenant_id = %s", [name]) == [stored.forwarded_as]
    assert (request.id, request.json["type"]) == (stored.forwarded_as, "orders.create")
    assert body in request.body
    assert request.verifies(endpoint.secret)


def test_a_body_that_is_no_document_is_forwarded_in_base64(shared, name):
    shared.call("create_source", name, "github", [SECRET], {"forward_to_tenant": name})
    receive(shared, b"\xff\0", name, event="/")

    forwarded = shared.row("SELECT event_type, data FROM hookline.messages WHERE tenant_id = %s", [name])
    assert forwarded == (name, {"body_base64": base64.b64encode(b"\xff\0").decode()})


@pytest.mark.parametrize(
    ("body", "error"),
    [
        pytest.param(b'{"shop": "acme"}', None, id="good"),
        pytest.param(b"{}", "no tenant", id="no tenant"),
        pytest.param(b'{"shop": "$hookline"}', "no tenant", id="reserved tenant"),
        pytest.param(b'{"shop": "acme", "a": "%s"}' % (b"x" * (2**20 - 30)), "payload_too_large", id="large"),
        pytest.param(b'{"shop": "acme", "a": %s}' % (b"[" * 200 + b"]" * 200), "invalid_payload", id="deep"),
    ],
)
def test_an_event_that_cannot_be_forwarded_is_stored_and_says_why(shared, name, body, error):
    shared.call("create_source", name, "github", [SECRET], {"tenant_path": "shop", "forward_to_tenant": True})

    stored = event(shared, receive(shared, body, name).event_id)

    tenants = shared.column("SELECT tenant_id FROM hookline.messages WHERE id = %s", [stored.forwarded_as])
    assert tenants == ([] if error else ["acme"])
    assert error in stored.forward_error if error else stored.forward_error is None
