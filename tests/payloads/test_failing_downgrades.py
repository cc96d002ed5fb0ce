"""A downgrade that misbehaves fails its own attempt, and nothing else."""

import pytest

from tests.payloads.support import add_version, create_function, pinned_endpoint
from tests.sending.support import NO_RETRY, RETRY_LATE, deliver, explain, first_attempt

LOOP = "LOOP END LOOP"
EXECUTORS = "FROM pg_stat_activity WHERE backend_type = 'hookline executor' AND datname = current_database()"
MISDEEDS = {
    "raises": ("RAISE 'no way'", "no way"),
    "returns-null": ("RETURN NULL", "NULL"),
    "recurses": ("RETURN undo_v2(data, event_type)", "stack depth"),
    "grows": ("RETURN to_jsonb(repeat('x', 2000000))", "larger"),
    "loops": (LOOP, "timed out"),
    "swallows-cancels": (
        "LOOP BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN END; END LOOP",
        "timed out",
    ),
    "lifts-its-timeout": (f"SET statement_timeout = 0; {LOOP}", "timed out"),
    "writes": ("INSERT INTO log VALUES (1)", "read-only"),
    "turns-read-write": ("SET transaction_read_only = off; INSERT INTO log VALUES (1)", "read-"),
    "resets-read-only": ("RESET transaction_read_only; INSERT INTO log VALUES (1)", "undo_v2"),
    "sends": ("PERFORM hookline.send('acme', 'order.paid', '{}')", "read-only"),
    "reads-secrets": ("PERFORM FROM hookline_internal.endpoints", "permission denied"),
    "sets-role": ("SET ROLE postgres", "role"),
    "resets-role": ("RESET ROLE; PERFORM FROM pg_authid", "undo_v2"),
    "sets-session": ("PERFORM set_config('session_authorization', 'postgres', false)", "session_authorization"),
}


@pytest.mark.parametrize(("misdeed", "mention"), MISDEEDS.values(), ids=MISDEEDS)
def test_only_its_attempt_fails(db, receiver, misdeed, mention):
    db.configure(function_timeout="1s" if mention == "timed out" else "20s")
    db.execute("CREATE TABLE log (n int); GRANT ALL ON log TO PUBLIC")
    db.call("define_version", "v1")
    db.create_endpoint(receiver.url(), retry_policy=NO_RETRY)
    role = db.as_new_role("hookline_sender").user
    add_version(db, "v2", f"IF data ? 'bad' THEN {misdeed}; END IF; RETURN to_jsonb(current_user::text)", run_as=role)
    workers = db.wait_workers()
    with db.connection.transaction():
        before, bad, after = db.send(), db.send({"bad": True}), db.send()
    db.wait_drained()
    [attempt] = db.attempts(bad)
    assert attempt.error_kind == "config"
    assert mention in attempt.error
    assert {request.id: request.data for request in receiver.requests()} == {before: role, after: role}
    assert (db.rows("TABLE log"), db.worker_pids()) == ([], workers)


def test_a_loop_delays_no_endpoint_that_needs_no_downgrade(db, receiver):
    db.configure(function_timeout="1min")
    pinned = pinned_endpoint(db, receiver.url("/old"), "PERFORM pg_sleep(60)")
    db.create_endpoint(receiver.url("/new"))
    db.send_many(600)
    db.wait(f"SELECT count(*) {EXECUTORS} AND wait_event = 'PgSleep'")
    receiver.wait(600, "/new")
    assert [attempt for attempt in db.attempts() if attempt.endpoint_id == pinned.id] == []


def test_nothing_that_one_call_sets_reaches_the_next(db, receiver):
    statements = """
        data := to_jsonb(coalesce(current_setting('my.mark', true), ''));
        PERFORM set_config('my.mark', 'left', false), pg_advisory_lock(42);
        RETURN data"""
    pinned_endpoint(db, receiver.url(), statements)
    assert [deliver(db, receiver).data for _ in range(2)] == ["", ""]
    assert db.value("SELECT pg_try_advisory_lock(42)")


@pytest.mark.parametrize("breakage", ["DROP FUNCTION undo_v2", "ALTER FUNCTION undo_v2 RENAME TO other"])
def test_a_failure_is_explained_and_a_repaired_function_is_used_by_the_retry(db, receiver, breakage):
    endpoint = pinned_endpoint(db, receiver.url(), retry_policy=RETRY_LATE)
    deliver(db, receiver)
    db.execute(breakage)
    attempt = first_attempt(db)
    assert "undo_v2" in explain(db, attempt.message_id)[endpoint.id].reason
    create_function(db, "undo_v2", "RETURN '1'")
    db.call("retry_delivery", attempt.delivery_id)
    assert receiver.wait(2)[1].data == 1


def test_the_executor_comes_on_demand_and_leaves_when_idle(db, receiver):
    pinned_endpoint(db, receiver.url())
    assert db.value(f"SELECT count(*) {EXECUTORS}") == 0
    deliver(db, receiver)
    assert db.value(f"SELECT count(*) {EXECUTORS}") == 1
    db.wait(f"SELECT count(*) = 0 {EXECUTORS}")


def test_without_a_free_worker_slot_the_attempt_says_so(make_cluster, receiver):
    db = make_cluster({"max_worker_processes": 2, "max_logical_replication_workers": 0}).create_database()
    pinned_endpoint(db, receiver.url(), retry_policy=NO_RETRY)
    assert "max_worker_processes" in first_attempt(db).error
