"""broadcast() makes one ordinary message for each tenant that has an endpoint for it."""

from tests.harness import holds_for
from tests.harness.copies import contents
from tests.harness.errors import refused
from tests.jobs.support import finish, job_row, wait_held_up, wait_job
from tests.sending.support import explain


def tenants_reached(db):
    return db.column("SELECT tenant_id FROM hookline.messages WHERE event_type = 'terms.changed' ORDER BY 1")


def broadcast(db, data='{"n": 1}', **options):
    return db.call("broadcast", "terms.changed", data, **options)


def test_it_reaches_each_tenant_whose_endpoint_takes_it_once(db, receiver):
    db.configure(require_subject=True)
    endpoints = {
        "all": {},
        "pattern": {"event_types": ["terms.*"]},
        "filter": {"filter": {"path": "data.n", "op": "eq", "value": 1}},
        "disabled": {},
        "other-pattern": {"event_types": ["order.*"]},
        "other-filter": {"filter": {"path": "data.n", "op": "eq", "value": 2}},
        "channel": {"channels": ["eu"]},
        "$hookline": {"event_types": ["terms.*"]},
    }
    made = {name: db.create_endpoint(receiver.url(f"/{name}"), name, **options) for name, options in endpoints.items()}
    db.create_endpoint(receiver.url("/second"), "all")
    db.call("disable_endpoint", made["disabled"].id)
    admin = db.as_new_role("hookline_admin")

    job = finish(db, broadcast(admin, '{"n": 1,  "big": 123456789012345678901234567890}'))

    assert tenants_reached(db) == ["all", "disabled", "filter", "pattern"]
    assert sorted(request.path for request in receiver.requests()) == ["/all", "/filter", "/pattern", "/second"]
    (request,) = receiver.requests("/all")
    assert request.body.endswith(b'"data":{"n": 1,  "big": 123456789012345678901234567890}}')
    assert request.verifies(made["all"].secret)
    assert explain(db, request.id)[made["all"].id].state == "succeeded"
    assert (job.kind, job.tenant_id, job.examined, job.queued) == ("broadcast", None, 7, 4)
    assert db.value("SELECT count(*) FROM hookline.messages WHERE subject = %s", [job.id]) == 4
    logged = db.row("SELECT role, object_id, new_values FROM hookline.audit_log WHERE action = 'broadcast'")
    assert logged == (admin.user, job.id, {"event_type": "terms.changed", "deliver_at": None, "tenants": None})
    assert "big" not in str(contents(db)["hookline_internal.jobs"])

    finish(db, db.call("recover", made["disabled"].id))
    assert receiver.count("/disabled") == 1


def test_a_list_of_tenants(db, receiver):
    for tenant in ["a", "b", "c", "$hookline"]:
        db.create_endpoint(receiver.url(), tenant, event_types=["terms.*"])

    assert finish(db, broadcast(db, tenants=[])).queued == 0
    finish(db, broadcast(db, tenants=["c", "a", "a", "unknown", "$hookline"]))

    assert tenants_reached(db) == ["a", "c"]
    assert contents(db)["hookline_internal.job_tenants"] == []


def test_a_key_makes_one_job_and_one_message_for_each_tenant(db, receiver):
    for tenant in ["a", "b"]:
        db.create_endpoint(receiver.url(), tenant)
    db.send(event_type="terms.changed", tenant="a", idempotency_key="v2")

    job = finish(db, broadcast(db, idempotency_key="v2"))

    assert broadcast(db, idempotency_key="v2") == job.id
    assert (job.queued, job.skipped, tenants_reached(db)) == (1, 1, ["a", "b"])


def test_a_failed_broadcast_can_be_made_again_under_its_key(db, receiver):
    db.create_endpoint(receiver.url())
    data = {"text": "x" * 5000}
    with db.connection.transaction():
        failed = broadcast(db, data, idempotency_key="v2")
        db.configure(max_payload_bytes=2000)
    assert "payload_too_large" in wait_job(db, failed, "failed").error
    db.configure(max_payload_bytes=None)

    assert finish(db, broadcast(db, data, idempotency_key="v2")).queued == 1


def test_a_scheduled_one_waits_and_goes_by_the_rules_of_its_call(db, receiver):
    db.call("define_version", "v1")
    db.create_endpoint(receiver.url(), "early")
    due_at = db.value("SELECT now() + '2 s'")
    with db.connection.transaction():
        job, cancelled = broadcast(db, deliver_at=due_at), broadcast(db, deliver_at=due_at)
        db.create_endpoint(receiver.url(), "late")
        db.call("define_version", "v2")
        db.call("define_event_type", "terms.changed", schema={"required": ["text"]})
        db.call("cancel_job", cancelled)

    assert finish(db, job).started_at >= due_at
    assert db.rows("SELECT tenant_id, version, deliver_at FROM hookline.messages ORDER BY 1") == [
        ("early", "v1", due_at),
        ("late", "v1", due_at),
    ]


def test_a_deleted_tenant_leaves_the_list(db, receiver):
    job = broadcast(db, deliver_at=db.value("SELECT now() + '1 day'"), tenants=["gone", "kept"])

    assert db.call("delete_tenant", "gone") is True

    assert db.column("SELECT tenant_id FROM hookline_internal.job_tenants") == ["kept"]
    holds_for(lambda: job_row(db, job).state == "pending", seconds=0.2)


def test_it_refuses_at_the_call_what_send_would(db):
    db.call("define_event_type", "strict", schema={"required": ["id"]})
    for code, arguments in [
        ("invalid_event_type", ["no spaces", "{}"]),
        ("invalid_event_type", [None, "{}"]),
        ("invalid_payload", ["a", "not json"]),
        ("invalid_payload", ["a", None]),
        ("invalid_payload", ["strict", "{}"]),
        ("payload_too_large", ["a", {"text": "x" * (1 << 20)}]),
        ("invalid_send", ["a", "{}", ""]),
        ("invalid_send", ["a", "{}", None, "infinity"]),
        ("invalid_send", ["a", "{}", None, None, ["a", None]]),
        ("invalid_send", ["a", "{}", None, None, ["x" * 256]]),
    ]:
        with refused(code):
            db.call("broadcast", *arguments)
    assert db.rows("SELECT * FROM hookline.jobs") == []


def test_it_reaches_many_tenants_beside_a_backlog_and_keeps_pace_with_the_worker(db, receiver):
    tenants = 6200
    db.execute(
        """SELECT hookline.create_endpoint('t' || n, destination => '{"pull": true}')
           FROM generate_series(1000, 999 + %s::int) n""",
        [tenants],
    )
    db.create_endpoint(receiver.url(), "t1")
    holder = db.session()
    db.call("pause")
    db.send_many(4500, "t1")
    with holder.connection.transaction():
        # The worker can then read the outbox, but take no row out of it.
        holder.execute("LOCK hookline_internal.queue IN SHARE MODE")
        db.call("resume")
        job = broadcast(db)
        wait_held_up(db, job, "the fan-out")
        assert 4000 <= job_row(db, job).queued < tenants

    assert wait_job(db, job).queued == tenants + 1
    db.wait("SELECT undispatched = 0 FROM hookline.queue", timeout=120)
    reached = (
        "SELECT count(*) AS n, count(DISTINCT tenant_id) FROM hookline.deliveries WHERE event_type = 'terms.changed'"
    )
    assert db.row(reached) == (tenants + 1, tenants + 1)
