"""Requests that others' code signs just now, and Hookline's own deliveries, pass through the listener."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest
import standardwebhooks

from tests.harness import ROOT
from tests.harness.system import run
from tests.inbox.support import event, events

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
BODY = '{ "id": "evt_1",\r\n "type": "invoice.paid", "action": "opened", "note": "Grüße 🎉" }\n'


@pytest.fixture(scope="module")
def headers_by_preset():
    signer = Path(__file__).with_name("sign_officially.mjs")
    headers = json.loads(run(["node", signer, ROOT / ".build/node/node_modules", SECRET], input=BODY).stdout)
    now = datetime.now(timezone.utc)
    signature = standardwebhooks.Webhook(SECRET).sign("msg_1", now, BODY)
    standard = {"Webhook-Id": "msg_1", "Webhook-Timestamp": str(int(now.timestamp())), "Webhook-Signature": signature}
    return headers | {"standard_webhooks": standard}


@pytest.mark.parametrize(
    ("preset", "key", "event_type"),
    [
        ("stripe", "evt_1", "invoice.paid"),
        ("github", "d1", "issues.opened"),
        ("standard_webhooks", "msg_1", "invoice.paid"),
    ],
)
def test_what_the_official_package_signs_is_stored(listener, name, headers_by_preset, preset, key, event_type):
    listener.db.call("create_source", name, preset, [SECRET])
    good, altered = (
        listener.request("POST", f"/inbox/{name}", body.encode(), headers_by_preset[preset])
        for body in (BODY, BODY.strip())
    )

    assert (good.status, altered.status) == (200, 401)
    stored = event(listener.db, good.json["id"])
    assert (stored.dedupe_key, stored.type, stored.payload) == (key, event_type, json.loads(BODY))


@pytest.mark.parametrize("signing", ["hmac", "ed25519"])
def test_hooklines_own_deliveries_pass_its_inbox(listener, name, signing):
    db = listener.db
    endpoint = db.create_endpoint(listener.url(f"/inbox/{name}"), name, signing=signing)
    db.call("create_source", name, "standard_webhooks", [endpoint.secret])
    db.call("rotate_secret", endpoint.id)

    message_id = db.send({"note": "é"}, tenant=name)
    db.wait_status(message_id)
    db.call("resend", message_id, endpoint.id)
    db.wait_status(message_id)

    (stored,) = events(db, name)
    assert (stored.dedupe_key, stored.type, stored.duplicates) == (message_id, "order.paid", 1)
    assert stored.payload["data"] == {"note": "é"}


@pytest.mark.parametrize(
    "options",
    [
        {"prefix": "sha1=", "algorithm": "sha1", "id": "X-Id", "type": "X-Type"},
        {"algorithm": "sha512", "encoding": "base64", "timestamp_header": "X-Time"},
        {"prefix": "t={timestamp},v1=", "signed_content": "{id}:{timestamp}:{body}", "id": "X-Id"},
    ],
)
def test_a_legacy_signature_passes_the_hmac_preset_with_the_same_options(listener, name, options):
    db, secret, options = listener.db, "the old sender's own secret", {"header": "X-Signature", **options}
    db.create_endpoint(listener.url(f"/inbox/{name}"), name, secret=secret, legacy_signature=options)
    db.call("create_source", name, "hmac", [secret], options)

    message_id = db.send(tenant=name)
    db.wait_status(message_id)

    (stored,) = events(db, name)
    assert (stored.type, stored.dedupe_key == message_id) == ("order.paid", "id" in options)
