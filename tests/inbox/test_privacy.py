"""Encryption, secrets in files, erasure, the deletion of a tenant and the audit log, for what the inbox stores."""

import re

import pytest

from tests.harness.errors import refused
from tests.harness.listener import SECRET, Listener, signed_headers
from tests.inbox.support import NO_RETRY, add_handler, event, events, receive, wait_event

ACCOUNT = {"installation": {"id": 7}}


def dump_of(db):
    return db.cluster.tool("pg_dump", "--data-only", db.name).stdout


def holds(db, text):
    dump = dump_of(db)
    return text in dump or text.encode().hex() in dump


@pytest.fixture
def use_keys(db):
    def use_keys(*lines):
        db.cluster.reload({"hookline.encryption_keys_file": db.cluster.write_file("keys", "\n".join(lines))})

    yield use_keys
    db.cluster.reload({"hookline.encryption_keys_file": None})


def test_secrets_are_sealed_and_follow_a_new_key(inbox, use_keys):
    def statuses():
        url = "/?hub.mode=subscribe&hub.verify_token=meta-token&hub.challenge=1"
        answers = (
            receive(inbox),
            receive(inbox, ACCOUNT, secret="account-secret"),
            inbox.call("receive", "meta", {}, b"", "GET", url),
        )
        return [answer.status for answer in answers]

    old, new = (inbox.call("generate_encryption_key") for _ in range(2))
    use_keys(old)
    inbox.call("set_source_secrets", "hub", "7", ["account-secret"])
    definition = ["meta", "meta", ["app-secret"], {"verify_token": "meta-token"}]
    assert [inbox.call("create_source", *definition) for _ in range(2)] == [True, False]
    assert statuses() == [200] * 3

    use_keys(new, old)
    assert [inbox.call("reseal_secrets") for _ in range(2)] == [2, 0]
    use_keys(new)

    dump = dump_of(inbox)
    assert [text for text in (SECRET, "account-secret", "app-secret", "meta-token") if text in dump] == []
    assert set(re.findall(r"enc:v1:([^:]+):", dump)) == {new.partition(":")[0]}
    assert statuses() == [200] * 3


def test_a_missing_key_is_the_servers_fault_and_no_bad_signature(db, use_keys):
    key, other = (db.call("generate_encryption_key") for _ in range(2))
    use_keys(key)
    db.call("create_source", "hub", "github", [SECRET])
    use_keys(other)

    assert key.partition(":")[0] in db.health()["keys"].detail
    with refused("unavailable", key.partition(":")[0]):
        receive(db)
    with Listener(db).running() as listener:
        assert listener.post("hub").json == {"error": "storage_unavailable"}


def test_a_secret_in_a_file_is_read_at_each_use_and_is_the_superusers_to_give(db):
    admin, path = db.as_new_role("hookline_admin"), db.cluster.write_file("secrets/hub", "first\n")
    with db.cluster.reloaded({"hookline.secrets_dir": path.parent}):
        db.call("create_source", "hub", "github", ["file:hub"])
        assert receive(db, secret="first").status == 200
        db.cluster.write_file("secrets/hub", "second\r\n")
        assert [receive(db, secret=secret).status for secret in ("first", "second")] == [401, 200]

        with refused("permission_denied", "file:"):
            admin.call("create_source", "mine", "github", ["file:hub"])
        with refused("permission_denied", "file:"):
            admin.call("update_source", "hub", {"preset": "zoom"})
        assert admin.call("update_source", "hub", {"tolerance": "1h"}) is True


@pytest.mark.parametrize("by", ["event", "forwarded message", "subject"])
def test_erasure_leaves_nothing_of_the_content_and_a_retry_does_not_bring_it_back(inbox, by):
    options = {"tenant_id": "acme", "subject_path": "user", "forward_to_tenant": True, **NO_RETRY}
    inbox.call("update_source", "hub", options)
    add_handler(inbox, "RAISE 'cannot take %', e.payload")
    body = b'{"user": "private-name"}'
    request = ["receive", "hub", signed_headers(body) | {"x-user": "private-name"}, body]
    stored = wait_event(inbox, inbox.call(*request).event_id, "dead")
    other = wait_event(inbox, receive(inbox, {"user": "other"}).event_id, "dead")
    assert holds(inbox, "private-name")

    if by == "subject":
        assert [inbox.call("erase_subject", tenant, "private-name") for tenant in ("other", "acme", "acme")] == [
            0,
            1,
            0,
        ]
    else:
        erased_id = stored.id if by == "event" else stored.forwarded_as
        assert [inbox.call("erase_message", erased_id) for _ in range(2)] == [True, False]

    assert inbox.call(*request).duplicate
    assert not holds(inbox, "private-name")
    assert event(inbox, stored.id).erased_at
    assert event(inbox, other.id) == other
    assert inbox.call("replay_inbox", stored.id) is False


def test_an_erased_event_is_taken_from_whoever_claimed_it(shared, source):
    shared.call("update_source", source, {"pull": True})
    event_id = receive(shared, source=source).event_id
    token = shared.call("claim_inbox", source).token

    shared.call("erase_message", event_id)

    assert shared.call("fail_inbox", event_id, token, "quotes the payload") is False
    assert event(shared, event_id).status == "ignored"


def test_delete_tenant_removes_its_events_sources_and_account_secrets(inbox):
    inbox.call("update_source", "hub", {"tenant_from_account": True, "forward_to_tenant": "staff", **NO_RETRY})
    inbox.call("set_source_secrets", "hub", "gone", ["private-account-secret"])
    inbox.call("create_source", "own", "github", ["private-source-secret"], {"tenant_id": "gone"})
    add_handler(inbox, "RAISE 'cannot take %', e.payload", source="*")
    body = {"installation": {"id": "gone"}, "note": "private-note"}
    wait_event(inbox, receive(inbox, body, secret="private-account-secret").event_id, "dead")
    receive(inbox, body, "own", secret="private-source-secret")
    inbox.call("receive", "own", {"user-agent": "private-agent"}, b"")
    kept = wait_event(inbox, receive(inbox, ACCOUNT).event_id, "dead")

    assert [inbox.call("delete_tenant", "gone") for _ in range(2)] == [True, False]

    assert not holds(inbox, "private-")
    assert events(inbox) + events(inbox, "own") == [kept]
    assert inbox.rows("SELECT name, accounts FROM hookline.sources") == [("hub", [])]


def test_changes_and_replays_are_audited_without_secrets(db):
    admin = db.as_new_role("hookline_admin")
    db.execute("CREATE FUNCTION handle(hookline.inbox_event) RETURNS void LANGUAGE sql AS ''")
    admin.call("create_source", "hub", "github", ["private-1"])
    admin.call("update_source", "hub", {"secrets": [SECRET], "verify_token": "private-2", "tolerance": "1h"})
    admin.call("set_source_secrets", "hub", "7", ["private-3"])
    admin.call("create_handler", "hub", "handle")
    event_id = wait_event(db, receive(db).event_id).id
    admin.call("replay_inbox", event_id)
    wait_event(db, event_id)
    admin.call("replay_inbox_since", "hub", "-infinity", "processed")
    admin.call("erase_message", event_id)
    admin.call("drop_handler", "hub", "handle")
    admin.call("drop_source", "hub")

    log = db.rows("SELECT * FROM hookline.audit_log ORDER BY id")
    assert " ".join(entry.action for entry in log) == (
        "create_source update_source set_source_secrets create_handler "
        "replay_inbox replay_inbox_since erase_message drop_handler drop_source"
    )
    assert {entry.role for entry in log} == {admin.user}
    assert (log[1].old_values["options"], log[1].new_values["options"]) == ({}, {"tolerance": "1h"})
    assert log[1].new_values["replaced"] == ["secrets", "verify_token"]
    assert "private-" not in str(log)
    assert SECRET not in str(log)
