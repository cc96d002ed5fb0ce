"""A row's values, subject and tenant are the same whoever writes it."""

import itertools
import random

import pytest

from tests.harness.both import on_both, private_schema
from tests.payloads.support import changes, stored

ODD_SETTINGS = {
    "TimeZone": "Asia/Tokyo",
    "DateStyle": "German, DMY",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "quote_all_identifiers": "on",
    "search_path": "shop, public",
}
AT = "2026-03-04T05:06:00+00:00"
# A type, a literal, and its JSON.
VALUES = [
    ("timestamptz", "2026-03-04 05:06Z", AT),
    ("moment[]", '{"2026-03-04 05:06Z"}', [AT]),
    ("visit", '("2026-03-04 05:06Z")', {"at": AT}),
    ("tstzrange", "[2026-03-04 05:06Z,)", '["2026-03-04 05:06:00+00",)'),
    ("daterange", "[2026-03-04,)", "[2026-03-04,)"),
    ("interval", "1 day 02:00", "1 day 02:00:00"),
    ("float8", "123456789", 123456789),
    ("bytea", "ab", "\\x6162"),
    ("regclass", "shop.items", "shop.items"),
]


def odd_session(db):
    session = db.session()
    for name, value in ODD_SETTINGS.items():
        session.execute("SELECT set_config(%s, %s, false)", [name, value])
    return session


def watch_key(db, type_name):
    db.execute(f"""
        CREATE SCHEMA shop; CREATE TABLE shop.items ();
        CREATE DOMAIN moment AS timestamptz; CREATE TYPE visit AS (at moment);
        CREATE TABLE t (id int, value {type_name}, seats int, PRIMARY KEY (id, value))""")
    db.call("watch_table", "t", tenant_id="acme")


@on_both
@pytest.mark.parametrize(("type_name", "literal", "value"), VALUES, ids=[each[0] for each in VALUES])
def test_the_writers_settings_change_nothing_and_are_kept(db, type_name, literal, value):
    watch_key(db, type_name)
    db.execute(f"INSERT INTO t VALUES (1, '{literal}', 1)")
    writer = odd_session(db)
    writer.execute("BEGIN; UPDATE t SET seats = 2")
    assert {name: writer.value(f"SHOW {name}") for name in ODD_SETTINGS} == ODD_SETTINGS
    writer.execute("COMMIT")
    assert [body["data"]["value"] for body in stored(db)] == [value, value]
    assert db.column("SELECT count(*) FROM hookline.messages GROUP BY subject, ordering_key") == [2]


@on_both
def test_a_change_that_the_writer_would_not_see_is_sent(db):
    db.execute("CREATE TABLE t (x float8, p point); INSERT INTO t VALUES (123456781, '(123456781,0)')")
    for column, value in [("x", "123456782"), ("p", "'(123456782,0)'")]:
        db.call("watch_table", "t", tenant_id="acme", columns=[column])
        odd_session(db).execute(f"UPDATE t SET {column} = {value}")
    assert [body["previous"] for body in stored(db)] == [{"x": 123456781}, {"p": "(123456781,0)"}]


@on_both
def test_money_keeps_the_locale_of_the_watch_and_a_missing_one_fails_no_write(db):
    db.execute("SET lc_monetary = 'C'; CREATE TABLE t (price money)")
    db.execute("""
        CREATE TYPE spy AS ENUM ('it');
        CREATE FUNCTION locale(spy) RETURNS json LANGUAGE sql AS $$ SELECT to_json(current_setting('lc_monetary')) $$;
        CREATE CAST (spy AS json) WITH FUNCTION locale;
        ALTER TABLE t ADD locale spy DEFAULT 'it'""")
    db.call("watch_table", "t", tenant_id="acme")
    db.execute("SET lc_monetary = 'POSIX'; INSERT INTO t VALUES (1)")
    db.execute(f"UPDATE {private_schema(db)}.watches SET lc_monetary = 'xx_XX'; INSERT INTO t VALUES (1)")
    assert [body["data"] for body in stored(db)] == [{"price": "$1.00", "locale": name} for name in ("C", "POSIX")]


@on_both
@pytest.mark.parametrize(
    ("type_name", "literal", "tenant"),
    [
        ("char(8)", "acme", "acme"),
        ("code", "acme", "acme"),
        ("varchar(8)", "acme ", "acme "),
        ("name", "acme", "acme"),
        ("citext", "Acme", "Acme"),
        ("smallint", "7", "7"),
        ("boolean", "t", "true"),
        ("date", "2026-03-04", "2026-03-04"),
        ("uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ],
)
def test_a_column_names_the_tenant_as_send_would(db, type_name, literal, tenant):
    db.execute(f"CREATE EXTENSION citext; CREATE DOMAIN code AS char(8); CREATE TABLE t (account {type_name})")
    db.call("watch_table", "t", tenant_column="account")
    odd_session(db).execute(f"INSERT INTO t VALUES ('{literal}')")
    db.execute("SELECT hookline.send(account::text, 'by.hand', '{}'::json) FROM t")
    assert db.column("SELECT tenant_id FROM hookline.messages") == [tenant, tenant]
    if private_schema(db) == "hookline_internal":
        assert db.call("delete_tenant", tenant) is True
        assert stored(db) == []


@on_both
@pytest.mark.parametrize(("type_name", "old", "same"), [("citext", "acme", "ACME"), ("numeric", "7", "7.0")])
def test_an_equal_value_is_no_change_of_tenant(db, type_name, old, same):
    db.execute(f"CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, account {type_name})")
    db.call("watch_table", "t", tenant_column="account")
    db.execute(f"INSERT INTO t VALUES (1, '{old}'); UPDATE t SET account = '{same}'")
    assert db.rows("SELECT tenant_id, event_type FROM hookline.messages ORDER BY id") == [
        (old, "t.created"),
        (old, "t.updated"),
    ]
    db.execute("UPDATE t SET account = '8'")
    assert [body["type"] for body in stored(db)[2:]] == ["t.deleted", "t.created"]


@on_both
def test_generated_columns_are_sent_with_their_values(db):
    """Before PostgreSQL 18, all of them are stored."""
    kind = "VIRTUAL" if db.connection.info.server_version >= 180000 else "STORED"
    db.execute(f"""
        CREATE TABLE t (
            id int PRIMARY KEY, gone int, code text, price int,
            account char(8) GENERATED ALWAYS AS (lower(code)) {kind},
            doubled int GENERATED ALWAYS AS (price * 2) {kind},
            label text GENERATED ALWAYS AS (code) {kind}
        ) PARTITION BY LIST (id);
        ALTER TABLE t DROP gone;
        CREATE TABLE part PARTITION OF t DEFAULT""")
    db.call("watch_table", "t", tenant_column="account", columns=["doubled", "label"])
    db.execute("INSERT INTO t VALUES (1, 'ACME', 1); UPDATE t SET price = NULL; DELETE FROM t")
    assert changes(db) == [
        ("t.created", {"doubled": 2, "label": "ACME"}, None),
        ("t.updated", {"doubled": None, "label": "ACME"}, {"doubled": 2}),
        ("t.deleted", {"doubled": None, "label": "ACME"}, None),
    ]
    assert db.column("SELECT DISTINCT tenant_id FROM hookline.messages") == ["acme"]


@pytest.mark.parametrize(("encoding", "word"), [("UTF8", "naïve ✓"), ("LATIN1", "café"), ("EUC_JP", "表示")])
def test_texts_and_integers_are_written_as_to_json_writes_them(cluster, encoding, word):
    db = cluster.create_database(options=f"ENCODING '{encoding}' TEMPLATE template0")
    db.execute("CREATE TABLE t (id serial PRIMARY KEY, text text, name varchar, small int, large bigint)")
    db.call("watch_table", "t", tenant_id="acme", columns=["text", "name", "small", "large"])
    # With a short header, a long one, compressed, and stored apart.
    plain = ["", word, word * 50, word * 5000, random.Random(1).randbytes(5000).hex()]
    texts = [None, *plain, *(f"{word * times}{chr(code)}" for code in range(1, 128) for times in (1, 30))]
    numbers = itertools.cycle([(0, 0), (-(2**31), -(2**63)), (2**31 - 1, 2**63 - 1), (None, None)])
    for text, (small, large) in zip(texts, numbers, strict=False):
        db.execute("INSERT INTO t (text, name, small, large) VALUES (%s, %s, %s, %s)", [text, text, small, large])

    # A deletion reads the row as it is stored.
    rows = db.column(
        "WITH gone AS (DELETE FROM t RETURNING text, name, small, large) SELECT to_json(gone)::text FROM gone"
    )

    sent = db.column("SELECT (body::json -> 'data')::text FROM hookline.messages WHERE tenant_id = 'acme' ORDER BY id")
    assert sent == rows + rows
