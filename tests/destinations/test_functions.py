"""A SQL function as an endpoint's destination."""

import json

import psycopg
import pytest
import standardwebhooks

from tests.harness import holds_for
from tests.harness.errors import refused

from .targets import ONCE, QUICKLY, delivered, first_attempt

RUNNER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'hookline function' AND datname = current_database()"
WAITING = RUNNER + " AND wait_event_type = 'Lock'"
WAIT_FOR_LOCK = "PERFORM pg_advisory_xact_lock(1);"


def define(db, then="", name="on_event"):
    """A function that notes its call in the table `calls`, and then does this."""
    db.execute(f"""
        CREATE TABLE IF NOT EXISTS calls (n serial, body text, headers jsonb, role text DEFAULT current_user);
        CREATE OR REPLACE FUNCTION {name}(body text, headers jsonb) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO calls (body, headers) VALUES (body, headers); {then} END $$""")


def attach(db, then="", name="on_event", tenant="acme", **options):
    define(db, then, name)
    return db.create_endpoint(None, tenant, destination={"function": name}, **options)


def called_ids(db):
    return db.column("SELECT headers ->> 'webhook-id' FROM calls ORDER BY n")


def test_the_writes_commit_with_the_success(db):
    secret = attach(db).secret

    message_id = delivered(db, '{"b": 1.0,  "a": "é"}')

    call, (attempt,) = db.row("SELECT *, xmin::text FROM calls"), db.attempts()
    assert call.body == db.value("SELECT body FROM hookline.messages")
    standardwebhooks.Webhook(secret).verify(call.body, call.headers)
    assert (call.headers["webhook-id"], call.headers["event-type"], call.headers["tenant-id"]) == (
        message_id,
        "order.paid",
        "acme",
    )
    assert call.xmin == db.value("SELECT xmin::text FROM hookline_internal.history")
    assert (attempt.number, attempt.url, attempt.error) == (1, "function:public.on_event", None)
    assert db.call("explain_message", message_id).reason.endswith("to the function public.on_event")
    db.wait("SELECT sum(succeeded) = 1 FROM hookline.workers")


def test_an_error_rolls_back_and_is_retried(db):
    db.configure(circuit_failures=1000)
    attach(db, "RAISE 'cannot take %', body;", retry_policy=QUICKLY)
    message_id = db.send('"card-4242"')

    attempt = db.wait_attempts(2)[0]
    assert attempt.error_kind == "destination" and attempt.error.startswith(
        "the destination public.on_event failed: cannot"
    )
    assert called_ids(db) == []
    define(db)

    (delivery,) = db.wait_status(message_id)
    assert called_ids(db) == [message_id]
    assert [attempt.number for attempt in db.attempts()] == list(range(1, delivery.attempts + 1))
    db.execute("TRUNCATE calls")
    db.call("erase_message", message_id)
    assert "card-4242" not in db.cluster.tool("pg_dump", db.name).stdout + db.cluster.log()


def test_a_deferred_constraint_counts(db):
    db.execute(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent INITIALLY DEFERRED)"
    )
    attach(
        db,
        "INSERT INTO child VALUES (1); IF body ~ 'both' THEN INSERT INTO parent VALUES (1); END IF;",
        retry_policy=ONCE,
    )

    assert "foreign key" in first_attempt(db).error
    assert [delivered(db, '"both"')] == called_ids(db)


def test_a_function_that_swallows_its_cancel_still_ends_and_delays_no_other_endpoint(db, receiver):
    endless = "LOOP BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled OR OTHERS THEN NULL; END; END LOOP;"
    attach(db, endless, "endless", timeout="500ms", retry_policy=ONCE)
    attach(db, tenant="other")
    db.create_endpoint(receiver.url())

    stuck = db.send_many(30)
    receiver.wait(30)
    other = delivered(db, tenant="other")

    # A success is recorded by the function's own process, so it can show before an earlier timeout does.
    errors = db.wait("SELECT array_agg(error_kind) FROM hookline.attempts WHERE url = 'function:public.endless'")
    assert set(errors) == {"timeout"} and len(errors) < len(stuck) / 3
    assert called_ids(db) == [other]


def test_it_runs_as_its_role_and_no_more(db):
    define(db, "IF body ~ 'climb' THEN RESET ROLE; SET ROLE postgres; END IF;")
    admin, stranger = db.as_new_role("hookline_admin"), db.as_new_role()
    db.execute(f"GRANT ALL ON calls, calls_n_seq TO {admin.user}")
    with refused("permission_denied", "run_as"):
        admin.create_endpoint(None, destination={"function": "on_event", "run_as": stranger.user})

    endpoint = db.create_endpoint(None, destination={"function": "on_event"}, retry_policy=ONCE)
    with refused("permission_denied", "run_as"):
        admin.call("update_endpoint", endpoint.id, {"destination": {"function": "on_event", "run_as": "postgres"}})
    admin.call("update_endpoint", endpoint.id, {"destination": {"function": "on_event"}})

    delivered(db)
    assert db.column("SELECT role FROM calls") == [admin.user]
    assert "role" in first_attempt(db, '"climb"').error


def test_one_call_leaves_nothing_in_the_session_for_the_next(db):
    attach(db, "CREATE TEMP TABLE scratch (); PREPARE p AS SELECT; ASSERT body !~ 'fail';", retry_policy=ONCE)
    delivered(db)
    assert "assertion" in first_attempt(db, '"fail"').error
    delivered(db)


def test_a_bad_function_is_refused_when_saved(db):
    define(db)
    db.execute("CREATE FUNCTION other(jsonb) RETURNS void LANGUAGE sql AS ''")
    for code, destination in [
        ("not_found", {"function": "missing"}),
        ("not_found", {"function": "other"}),
        ("invalid_option", {"function": "other(jsonb)"}),
        ("invalid_option", {"function": None}),
        ("invalid_option", {"function": "on_event", "search_path": "elsewhere"}),
        ("invalid_option", {"function": "on_event", "connection": "events"}),
    ]:
        with refused(code):
            db.create_endpoint(None, destination=destination)
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.create_endpoint(None, destination={"function": "on_event", "run_as": "nobody_at_all"})


def test_a_dropped_function_fails_its_attempts(db):
    attach(db)
    db.execute("DROP FUNCTION on_event")
    assert "does not exist" in first_attempt(db).error


@pytest.mark.parametrize("batch", [None, {"max_size": 7, "max_wait": "0s"}])
def test_each_key_is_in_order(db, batch):
    attach(db, batch=batch)

    db.execute(
        "SELECT hookline.send('acme', 'order.paid', n, ordering_key => (n % 3)::text) FROM generate_series(0, 59) n"
    )
    db.wait_drained()

    bodies = [json.loads(body) for body in db.column("SELECT body FROM calls ORDER BY n")]
    numbers = [event["data"] for body in bodies for event in (body["data"] if batch else [body])]
    assert [[n for n in numbers if n % 3 == key] for key in range(3)] == [list(range(key, 60, 3)) for key in range(3)]
    assert len(db.attempts()) == 60


def test_calls_that_wait_their_turn_obey_a_cancel_and_a_pause(db):
    endpoint, holder = attach(db, WAIT_FOR_LOCK), db.session()
    holder.execute("SELECT pg_advisory_lock(1)")
    running, cancelled, held = db.send_many(3)
    db.wait(WAITING)

    db.call("cancel_message", cancelled)
    db.call("pause_endpoint", endpoint.id)
    holder.close()

    db.wait_status(running)
    holds_for(lambda: called_ids(db) == [running], "the pause", 0.3)
    db.call("enable_endpoint", endpoint.id)
    db.wait_status(held)
    assert called_ids(db) == [running, held]


def test_each_event_is_taken_once_whichever_process_dies(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    db.configure(circuit_failures=1000)
    attach(db, "PERFORM pg_sleep(0.002);", retry_policy=QUICKLY)
    sent = db.send_many(400)

    for progress, victim in [(30, RUNNER), (90, "SELECT pid FROM hookline.workers")]:
        db.wait("SELECT count(*) > %s FROM calls", [progress])
        db.execute("SELECT pg_terminate_backend(%s)", [db.wait(victim)])
    db.wait("SELECT count(*) > 200 FROM calls")
    cluster.restart("immediate")

    db.wait_drained()
    assert sorted(called_ids(db)) == sorted(sent)
    assert db.value("SELECT count(*) FROM hookline.deliveries WHERE status = 'succeeded'") == len(sent)


def test_a_running_function_does_not_keep_its_database(db):
    other = db.cluster.create_database()
    attach(other, "PERFORM pg_sleep(100);", timeout="2min")
    other.send()
    other.wait(RUNNER + " AND wait_event = 'PgSleep'")
    other.close()

    db.execute(f"DROP DATABASE {other.name}")

    assert db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = %s", [other.name]) == 0


def test_process_runs_functions_without_preloading(make_cluster):
    db = make_cluster({"shared_preload_libraries": ""}).create_database()
    attach(db)
    sent = [db.send(ordering_key="key") for _ in range(3)]

    assert db.call("process").succeeded == 3

    assert called_ids(db) == sent


@pytest.mark.parametrize("is_erased_in_flight", [False, True])
def test_erasure_cuts_a_quote_from_the_errors_of_a_whole_batch(db, is_erased_in_flight):
    late, holder = {"kind": "fixed", "delay": "1h"}, db.session()
    attach(
        db,
        f"{WAIT_FOR_LOCK} RAISE 'not for %', substring(body FROM 'hush.');",
        batch={"max_size": 3},
        retry_policy=late,
    )
    holder.execute("SELECT pg_advisory_lock(1)")
    erased, cancelled, _ = db.send('"hush1"'), db.send(), db.send()
    db.wait(WAITING)

    if is_erased_in_flight:
        db.call("erase_message", erased)
    holder.close()
    db.wait_attempts(1, cancelled)
    assert is_erased_in_flight or "hush1" in db.attempts(cancelled)[0].error
    db.call("cancel_message", cancelled)
    db.call("erase_message", erased)

    assert "hush" not in str(db.rows("TABLE hookline.attempts") + db.rows("TABLE hookline.deliveries"))
