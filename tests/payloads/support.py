"""Steps that many of these tests take."""

import json
from decimal import Decimal
from typing import Any

from tests.harness import Database


def exact(body: str | bytes) -> Any:
    return json.loads(body, parse_float=Decimal)


def watch_orders(db: Database, **options: Any) -> None:
    db.execute("CREATE TABLE orders (id int PRIMARY KEY, account text, total int, note text)")
    db.call("watch_table", "orders", tenant_column="account", **options)


def stored(db: Database) -> list[Any]:
    """The bodies of the stored messages, oldest first."""
    query = "SELECT body FROM hookline.messages WHERE tenant_id <> '$hookline' ORDER BY id"
    return [exact(body) for body in db.column(query)]


def changes(db: Database) -> list[tuple[str, Any, Any]]:
    return [(body["type"], body["data"], body.get("previous")) for body in stored(db)]


def create_function(db: Database, name: str, statements: str) -> None:
    db.execute(f"""
        CREATE OR REPLACE FUNCTION {name}(data jsonb, event_type text) RETURNS jsonb LANGUAGE plpgsql
        AS $body$ BEGIN {statements}; END $body$""")


def add_version(db: Database, version: str, statements: str | None = None, **options: Any) -> None:
    """By default, the downgrade appends the version's name to `data.undone`."""
    mark = f"""RETURN data || jsonb_build_object('undone', coalesce(data -> 'undone', '[]') || '"{version}"')"""
    db.call("define_version", version)
    create_function(db, f"undo_{version}", statements or mark)
    db.call("define_downgrade", version, "*", f"undo_{version}", **options)


def pinned_endpoint(db: Database, url: str, statements: str | None = None, **options: Any) -> Any:
    """An endpoint at v1, when v2 is the newest."""
    db.call("define_version", "v1")
    endpoint = db.create_endpoint(url, **options)
    add_version(db, "v2", statements)
    return endpoint
