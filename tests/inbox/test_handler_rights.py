"""A handler has the rights of its role and no others, and leaves nothing behind for the next."""

import pytest

from tests.harness.errors import refused
from tests.inbox.support import NO_RETRY, add_handler, define_function, receive, wait_event


@pytest.fixture
def app(shared, source):
    """An administrator of Hookline who is no superuser, with a schema of its own."""
    shared.call("update_source", source, NO_RETRY)
    session = shared.as_new_role("hookline_admin")
    shared.execute(f"CREATE SCHEMA AUTHORIZATION {session.user}")
    shared.execute("CREATE TABLE IF NOT EXISTS private (n int)")
    yield session
    session.close()


def outcome(db, source, status):
    return wait_event(db, receive(db, source=source).event_id, status).last_error


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("PERFORM FROM public.private", "permission denied"),
        ("PERFORM FROM hookline_internal.sources", "permission denied"),
        ("SET log_statement = 'all'", "permission denied"),
        ("RESET ROLE", 'cannot set parameter "role"'),
        ("PERFORM set_config('role', 'postgres', true)", 'cannot set parameter "role"'),
        ("RESET SESSION AUTHORIZATION", 'cannot set parameter "session_authorization"'),
        ("RESET ALL; INSERT INTO public.private VALUES (1)", "permission denied"),
        ("COMMIT", "invalid transaction termination"),
    ],
)
def test_a_handler_cannot_reach_beyond_its_role(app, source, statement, error):
    add_handler(app, statement, source=source)
    assert error in outcome(app, source, "dead")


def test_run_as_must_be_a_role_of_the_callers(app, source):
    define_function(app, "handle", "NULL")
    with refused("permission_denied", "run_as"):
        app.call("create_handler", source, "handle", run_as="postgres")


def test_a_deferred_trigger_has_the_rights_of_the_handler_that_queued_it(shared, app, source):
    app.execute("""
        CREATE TABLE orders (n int);
        CREATE TABLE seen (role text);
        CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (current_user);
            IF NEW.n < 2 THEN INSERT INTO orders VALUES (NEW.n + 1); END IF;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER later AFTER INSERT ON orders INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION later()""")
    add_handler(app, "INSERT INTO orders VALUES (1)", source=source)
    outcome(app, source, "processed")
    add_handler(shared, "ASSERT current_user = 'postgres'", source, source)
    outcome(app, source, "processed")

    assert app.column("TABLE seen") == [app.user] * 4


def test_deferred_foreign_keys_are_checked_after_the_handlers(app, source):
    app.execute("""
        CREATE TABLE parents (id text PRIMARY KEY);
        CREATE TABLE children (parent text REFERENCES parents INITIALLY DEFERRED)""")
    add_handler(app, "INSERT INTO children VALUES (e.id)", "child", source)
    assert "foreign key" in outcome(app, source, "dead")
    add_handler(app, "INSERT INTO parents VALUES (e.id)", "parent", source)
    outcome(app, source, "processed")

    assert app.value("SELECT count(*) FROM children") == 1


def test_row_security_applies(shared, app, source):
    shared.execute(f"""
        CREATE TABLE {source} AS SELECT unnest(ARRAY['{app.user}', 'another']) AS owner;
        ALTER TABLE {source} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON {source} USING (owner = current_user);
        GRANT SELECT ON {source} TO PUBLIC""")
    add_handler(app, f"RAISE 'sees %', (SELECT count(*) FROM {source})", source=source)
    assert outcome(app, source, "dead").endswith("sees 1")


def test_session_state_does_not_reach_another_roles_handler_or_the_next_event(shared, app, source):
    leave = """
        CREATE TEMP TABLE private (n int); SET app.left_behind = 'yes'; SET search_path = pg_temp;
        EXECUTE 'PREPARE kept AS SELECT 1'; EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT 1';
        PERFORM pg_advisory_lock(7)"""
    check = """
        ASSERT 'private'::regclass = 'public.private'::regclass;
        ASSERT current_setting('app.left_behind', true) IS DISTINCT FROM 'yes';
        ASSERT NOT EXISTS (SELECT FROM pg_prepared_statements UNION ALL SELECT FROM pg_cursors WHERE name = 'held')"""
    add_handler(app, leave, source=source)
    add_handler(shared, check, source, source)

    assert [outcome(app, source, "processed") for _ in range(2)] == [None, None]
    shared.wait("SELECT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7)")


def test_the_audit_log_names_the_handler_that_made_a_change(app, source):
    add_handler(app, "PERFORM hookline.create_endpoint(e.source, 'https://hooks.test/')", source=source)
    outcome(app, source, "processed")

    entry = app.row("SELECT role, actor FROM hookline.audit_log WHERE tenant_id = %s", [source])
    assert entry == (app.user, f"{app.user}.handle")
