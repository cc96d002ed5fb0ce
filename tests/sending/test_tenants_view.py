"""The view tenants."""

from tests.sending.support import NO_RETRY, RETRY_LATE, wait_fanned_out

COUNTS = """SELECT tenant_id, endpoints, disabled_endpoints, failing_endpoints, undispatched, pending, dead
            FROM hookline.tenants ORDER BY tenant_id"""


def test_it_sums_up_each_tenant_that_has_endpoints_or_messages(db, receiver):
    assert db.rows(COUNTS) == []
    db.create_endpoint(receiver.url(), "busy")
    db.create_endpoint(receiver.script("/down", 500), "busy", retry_policy=NO_RETRY)
    db.create_endpoint(receiver.url("/down"), "busy", retry_policy=RETRY_LATE)
    db.call("disable_endpoint", db.create_endpoint(receiver.url(), "busy").id)
    db.create_endpoint(receiver.url(), "idle")
    last = db.send_many(3, "busy")[-1]
    db.send(tenant="unheard")
    db.wait_attempts(9)
    wait_fanned_out(db)

    reader = db.as_new_role("hookline_reader")
    assert reader.rows(COUNTS) == [
        ("busy", 4, 1, 2, 0, 3, 3),
        ("idle", 1, 0, 0, 0, 0, 0),
        ("unheard", 0, 0, 0, 0, 0, 0),
    ]
    last_sent = dict(reader.rows("SELECT tenant_id, last_message_at FROM hookline.tenants"))
    assert last_sent["busy"] == db.value("SELECT created_at FROM hookline.messages WHERE id = %s", [last])
    assert last_sent["idle"] is None

    db.call("delete_tenant", "busy")
    assert [row.tenant_id for row in reader.rows(COUNTS)] == ["idle", "unheard"]


def test_it_counts_what_is_not_fanned_out_yet(db):
    with db.connection.transaction():
        db.send_many(3)
        assert db.rows(COUNTS) == [("acme", 0, 0, 0, 3, 0, 0)]
