"""A SELECT that sends on the nodes is a write, and sends for its own rows alone."""

import psycopg
import pytest

from .support import make_orders, message_ids, wait_forwarded

pytestmark = pytest.mark.citus

OWN_FUNCTIONS = """
    CREATE FUNCTION "Tell Account"(account bigint) RETURNS text LANGUAGE plpgsql
    AS $$ BEGIN RETURN hookline.SEND (account, 'a.b', '{}'); END $$;
    CREATE FUNCTION on_order(account bigint) RETURNS text LANGUAGE plpgsql
    AS $$ BEGIN RETURN public."Tell Account"(account); END $$"""
SENDS = ["hookline.send(account, 'a.b', o)", "on_order(account)"]


def test_a_pushed_down_send_ends_with_its_statement_also_without_begin(citus, any_db):
    db = any_db
    make_orders(db)
    db.execute(OWN_FUNCTIONS)
    for number, send in enumerate(SENDS, 1):
        sends = f"{send}, 1 / ({{}} - n) FROM orders o"
        db.execute(f"""CREATE OR REPLACE FUNCTION send_and_divide(by int) RETURNS int LANGUAGE plpgsql
                       AS $$ BEGIN PERFORM {sends.format(9)}; RETURN 1 / by; END $$""")
        one_shard = f"WITH s AS MATERIALIZED (SELECT {send} FROM orders o WHERE account = 1) SELECT 1 / (count(*) - 1)"
        # The function repeats, as its plan is kept.
        for statement in [
            *(f"SELECT {sends.format(n)}" for n in (1, 4, 8)),
            *["SELECT send_and_divide(0)"] * 2,
            f"{one_shard} FROM s, pg_am WHERE amname = 'heap'",
        ]:
            with pytest.raises(psycopg.errors.DivisionByZero):
                db.execute(statement)
        db.execute("SELECT send_and_divide(1)")
        wait_forwarded(citus, db)
        assert len(message_ids(db)) == 8 * number


def test_a_commit_fails_whole_if_a_node_has_lost_its_sends(citus, any_db):
    db, session = any_db, any_db.session()
    make_orders(db)
    db.execute(OWN_FUNCTIONS)
    db.execute("CREATE TABLE notes (n int)")
    node = citus.holder(db, citus.shard_of(db, 1, "orders")).database(db.name)
    session.execute("SET plan_cache_mode = force_generic_plan")
    session.execute(f"PREPARE of_account (bigint) AS SELECT {SENDS[0]} FROM orders o WHERE account = $1")
    sent = {session.value(f"EXECUTE of_account ({account})") for account in range(1, 9)}
    for statement in [
        *(f"SELECT {send} FROM orders o" for send in SENDS),
        f"SELECT {SENDS[0]} FROM orders o WHERE account = 1",
        f"SELECT count({SENDS[0]}) FROM orders o",
        f"SELECT {SENDS[0]} AS id FROM orders o ORDER BY n",
        f"WITH s AS MATERIALIZED (SELECT {SENDS[0]} FROM orders o) SELECT count(*) FROM s",
        f"INSERT INTO notes SELECT length({SENDS[0]}) FROM orders o",
        "EXECUTE of_account (1)",
    ]:
        session.execute("BEGIN; INSERT INTO notes VALUES (1)")
        session.execute(statement)
        ended = node.column("""SELECT pg_terminate_backend(pid, 10000) FROM pg_locks
                               WHERE relation = 'hookline_internal.hand_over'::regclass AND mode = 'RowExclusiveLock'
                                 AND pid IN (SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction')""")
        assert ended and all(ended), statement
        with pytest.raises(psycopg.Error, match=r"connection|could not commit"):
            session.execute("COMMIT")
    wait_forwarded(citus, db)
    assert (message_ids(db), db.column("TABLE notes")) == (sent, [])


def test_a_select_that_sends_runs_once_whatever_it_reads(citus, any_db):
    db, send = any_db, "hookline.send('acme', 'a.b', '{}')"
    make_orders(db)
    db.execute("CREATE TABLE kinds (n int); INSERT INTO kinds VALUES (1), (2); SELECT create_reference_table('kinds')")
    db.execute("SET citus.enable_repartition_joins = on")
    sent = []
    for source, rows in [
        ("kinds", 2),
        ("kinds JOIN orders USING (n)", 2),
        ("kinds, (SELECT max(n) FROM orders) newest", 2),
        ("(SELECT n FROM orders a JOIN orders b USING (n) OFFSET 0) pairs", 8),
        ("orders WHERE false", 0),
    ]:
        ids = db.column(f"SELECT {send} FROM {source}")
        assert len(ids) == rows, source
        sent += ids
        db.rows(f"EXPLAIN SELECT {send} FROM {source}")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="repartitioned join"):
        db.execute(f"SELECT {send} FROM orders a JOIN orders b USING (n)")
    wait_forwarded(citus, db)
    assert message_ids(db) == set(sent)


def test_a_select_sends_for_no_more_rows_than_on_one_server(citus, plain):
    db, send = plain, "hookline.send('t' || n / 100, 'a.b', '{}')"
    make_orders(db)
    db.execute("""CREATE FUNCTION quiet(n int) RETURNS int LANGUAGE plpgsql
                  AS $$ BEGIN /* hookline.send( */ RAISE DEBUG 'we send (by post)'; RETURN n; END $$""")
    assert db.column("SELECT quiet(n) FROM orders ORDER BY n LIMIT 2") == [1, 2]
    for refused in [
        f"{send} FROM orders LIMIT 2",
        f"{send} FROM orders ORDER BY n LIMIT 2",
        f"{send} FROM orders GROUP BY n",
        f"{send} FROM orders GROUP BY n HAVING count(*) > 100",
        f"avg(length({send})) FROM orders",
    ]:
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="cannot send safely"):
            db.execute(f"SELECT {refused}")
    expected = 0
    for query, sends in [
        (f"{send} FROM orders WHERE account = 1 LIMIT 1", 1),
        (f"{send} FROM orders GROUP BY account HAVING n > 6", 2),
        (f"count({send}) FROM orders LIMIT 1", 8),
        (f"n / 100, max({send}) FROM orders GROUP BY 1", 8),
        (f"DISTINCT {send} FROM orders", 8),
        (f"{send} FROM (SELECT DISTINCT n / 100 AS n FROM orders) kinds", 1),
        (f"{send} FROM (SELECT n FROM orders ORDER BY n LIMIT 2) first", 2),
    ]:
        db.execute(f"SELECT {query}")
        wait_forwarded(citus, db)
        assert len(message_ids(db)) == (expected := expected + sends), query


def test_a_kept_plan_follows_a_function_that_begins_to_send(citus, plain):
    db, session = plain, plain.session()
    make_orders(db)
    define = """CREATE OR REPLACE FUNCTION {}(account bigint) RETURNS text STABLE LANGUAGE plpgsql
                AS $$ BEGIN RETURN {}; END $$"""
    db.execute(define.format("inner_one", "''"))
    db.execute(define.format("outer_one", "inner_one(account)"))
    session.execute("PREPARE fails AS SELECT outer_one(account), 1 / (8 - n) FROM orders")
    for body in ["''", "hookline.send(account, 'a.b', '{}')"]:
        db.execute(define.format("inner_one", body))
        for _ in range(2):
            with pytest.raises(psycopg.errors.DivisionByZero):
                session.execute("EXECUTE fails")
    wait_forwarded(citus, db)
    assert not message_ids(db)


def test_an_unknown_version_of_citus_refuses_only_the_selects_that_would_send_on_nodes(citus, any_db):
    db, send = any_db, SENDS[0]
    make_orders(db)
    db.execute("CREATE TABLE notes (account bigint, id text); SELECT create_distributed_table('notes', 'account')")
    db.execute("CREATE TABLE local_notes (id text); SET fault.citus_version = '99.0.0'")
    for refused in [
        f"SELECT {send} FROM orders o",
        f"SELECT {send} FROM orders o WHERE account = 1",
        f"WITH s AS MATERIALIZED (SELECT {send} FROM orders o) TABLE s",
        f"INSERT INTO local_notes SELECT {send} FROM orders o",
        f"INSERT INTO notes SELECT account, {send} FROM orders o",
    ]:
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"(?s)version 99\.0\.0.*MATERIALIZED"):
            db.execute(refused)
    sent = [
        *db.column(f"WITH o AS MATERIALIZED (TABLE orders) SELECT {send} FROM o"),
        *db.column(f"WITH o AS (UPDATE orders SET n = n RETURNING *) SELECT {send} FROM o"),
        *db.column("INSERT INTO notes VALUES (1, hookline.send('1', 'a.b', '{}')) RETURNING id"),
        db.send(),
    ]
    wait_forwarded(citus, db)
    assert len(sent) == 18
    assert message_ids(db) == set(sent)
