"""Steps that many of these tests take."""

import json
from typing import Any

from tests.harness import Database, wait_for
from tests.harness.listener import signed_headers

NO_RETRY = {"retry_policy": {"kind": "schedule", "delays": []}}
QUICK_RETRY = {"retry_policy": {"kind": "fixed", "delay": "10ms", "max_attempts": 50}}


def receive(db: Database, body: bytes | dict[str, Any] = b"{}", source: str = "hub", **signing: Any) -> Any:
    """Takes the arguments of `signed_headers`."""
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return db.call("receive", source, signed_headers(raw, **signing), raw)


def event(db: Database, event_id: str) -> Any:
    return db.row("SELECT * FROM hookline.inbox_events WHERE id = %s", [event_id])


def events(db: Database, source: str = "hub") -> list[Any]:
    return db.rows("SELECT * FROM hookline.inbox_events WHERE source = %s ORDER BY id", [source])


def attempts(db: Database, event_id: str) -> list[Any]:
    return db.rows("SELECT * FROM hookline.inbox_attempts WHERE event_id = %s ORDER BY started_at", [event_id])


def rejections(db: Database, source: str = "hub") -> list[Any]:
    return db.rows("SELECT * FROM hookline.inbox_rejections WHERE source = %s ORDER BY id", [source])


def wait_event(db: Database, event_id: str, status: str = "processed") -> Any:
    try:
        wait_for(lambda: event(db, event_id).status == status)
    except AssertionError:
        raise AssertionError(f"not {status}: {event(db, event_id)} after {attempts(db, event_id)}") from None
    return event(db, event_id)


def define_function(db: Database, name: str, statements: str) -> None:
    db.execute(f"""
        CREATE OR REPLACE FUNCTION {name}(e hookline.inbox_event) RETURNS void LANGUAGE plpgsql
        AS $body$ BEGIN {statements}; END $body$""")


def add_handler(db: Database, statements: str, name: str = "handle", source: str = "hub", **options: Any) -> None:
    define_function(db, name, statements)
    db.call("create_handler", source, name, **options)


def sleeping_handler_pid(db: Database) -> int:
    return db.wait("""
        SELECT pid FROM pg_stat_activity
        WHERE backend_type = 'hookline handler' AND wait_event = 'PgSleep' AND datname = current_database()""")
