"""Requests go on while the worker writes, a change still stops them, and a fresh event waits for one write at most."""

import pytest

from tests.harness import Hang, holds_for

EVENTS = 4
IS_WRITING = "SELECT NOT EXISTS (SELECT FROM hookline.deliveries WHERE endpoint_id <> 'main')"
SLOW_QUEUE = """
    CREATE TABLE go_on ();
    CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_sleep(0.25) WHERE NEW.endpoint_id <> 'main' AND NOT EXISTS (SELECT FROM public.go_on);
        RETURN NEW;
    END $$;
    CREATE TRIGGER linger BEFORE INSERT ON hookline_internal.queue FOR EACH ROW EXECUTE FUNCTION linger();
    SELECT hookline.pause_endpoint(e.id)
    FROM generate_series(1, 40) n, hookline.create_endpoint('acme', 'https://wide.test/' || n, '{wide.sent}') e"""


def send_beside_a_long_write(db):
    """The deliveries of the paused endpoints take 10 s to write, or until go_on has a row."""
    db.execute(SLOW_QUEUE)
    # One tenant's messages are read in their order, so the others are in memory before that write begins.
    with db.connection.transaction():
        message_ids = db.send_many(EVENTS)
        db.call("send", "acme", "wide.sent", "{}")
    db.wait(
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep')"
    )
    return message_ids


def test_requests_start_during_a_write(db, receiver):
    hang = Hang()
    db.create_endpoint(receiver.script("/", hang, 200), id="main", event_types=["order.*"], max_in_flight=1)
    message_ids = send_beside_a_long_write(db)

    hang.release()
    receiver.wait(EVENTS)

    assert db.value(IS_WRITING)
    db.execute("INSERT INTO go_on DEFAULT VALUES")
    assert [len(db.wait_status(message_id)) for message_id in message_ids] == [1] * EVENTS
    assert receiver.ids() == message_ids


@pytest.mark.parametrize("change", ["pause()", "pause_endpoint('main')", "delete_endpoint('main')"])
def test_a_change_during_a_write_stops_them(db, receiver, change):
    hang = Hang()
    db.create_endpoint(receiver.script("/", 200, hang), id="main", event_types=["order.*"], max_in_flight=1)
    send_beside_a_long_write(db)
    receiver.wait(2)

    db.execute(f"SELECT hookline.{change}")
    hang.release()

    holds_for(lambda: receiver.count() == 2, "no further request", 0.6)
    assert db.value(IS_WRITING)
    db.execute("INSERT INTO go_on DEFAULT VALUES")


def test_what_is_sent_during_a_write_does_not_wait_for_the_next(db, receiver):
    db.execute("""
        CREATE TABLE may_end (write xid);
        CREATE FUNCTION wait_for_leave() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            WHILE NOT EXISTS (SELECT FROM public.may_end WHERE write IS NULL OR write = pg_current_xact_id()::xid) LOOP
                PERFORM pg_sleep(0.02);
            END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER wait BEFORE INSERT ON hookline_internal.queue FOR EACH ROW EXECUTE FUNCTION wait_for_leave()""")
    db.create_endpoint(receiver.url())
    db.call("pause_endpoint", db.create_endpoint(receiver.url("/paused"), "bulk").id)
    db.send_many(2000, "bulk")
    waiting_write = """SELECT backend_xid::text FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event = 'PgSleep'
                         AND NOT EXISTS (SELECT FROM may_end WHERE write = backend_xid)"""
    write = db.wait(waiting_write)

    message_id = db.send()
    db.execute("INSERT INTO may_end VALUES (%s::xid)", [write])

    assert db.wait(waiting_write) != write
    receiver.wait(1)
    assert receiver.ids() == [message_id]
    db.execute("INSERT INTO may_end VALUES (NULL)")
