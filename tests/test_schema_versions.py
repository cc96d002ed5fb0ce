"""ALTER EXTENSION UPDATE ends where a fresh install does, and workers wait for it.

Every version with an install script in sql/ is checked, and so is one that tests/fixtures makes up.
"""

import difflib

import pytest

from tests.harness import ROOT, holds_for
from tests.harness.watching import complaints

OLDER = "0.0.0"
UPGRADE_STATEMENTS = (ROOT / "tests/fixtures/older_schema_upgrade.sql").read_text().splitlines()


@pytest.fixture
def upgrade_script(install):
    """Offers the made-up version, and gives the path of its upgrade script."""
    older = install.extension_dir / f"hookline--{OLDER}.sql"
    upgrade = install.extension_dir / f"hookline--{OLDER}--{install.version}.sql"
    current = install.extension_dir / f"hookline--{install.version}.sql"
    older.write_text(current.read_text() + (ROOT / "tests/fixtures/older_schema.sql").read_text())
    upgrade.write_text("\n".join(UPGRADE_STATEMENTS))
    for script in [older, upgrade]:
        script.chmod(0o644)
    yield upgrade
    older.unlink()
    upgrade.unlink()


def schema_of(db):
    """Describes the extension in full, and takes it apart in doing so: pg_dump shows no member of an extension."""
    members = db.column("""
        SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'hookline')
        UNION ALL
        SELECT format('dumps %s %s', unnest(extconfig)::regclass, unnest(extcondition)) FROM pg_extension
        ORDER BY 1""")
    db.execute("""
        WITH freed AS (DELETE FROM pg_depend
                       WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'hookline')
                       RETURNING classid, objid)
        DELETE FROM pg_init_privs WHERE (classoid, objoid) IN (TABLE freed)""")
    dump = db.cluster.tool("pg_dump", "--schema-only", db.name).stdout
    db.execute("DROP EXTENSION hookline; DROP SCHEMA hookline, hookline_internal CASCADE")
    # Lines with a backslash hold a random key.
    return members + [line for line in dump.splitlines() if not line.startswith("\\")]


def differences_after_upgrade(db, fresh, version):
    db.execute(f"CREATE EXTENSION hookline VERSION '{version}'")
    db.execute("ALTER EXTENSION hookline UPDATE")
    return list(difflib.unified_diff(fresh, schema_of(db), "fresh", f"upgraded from {version}", lineterm=""))


def test_every_upgraded_schema_equals_a_fresh_one(db, install, upgrade_script):
    fresh = schema_of(db)
    versions = db.column("SELECT version FROM pg_available_extension_versions WHERE name = 'hookline'")
    assert {OLDER, install.version} <= set(versions)

    for version in set(versions) - {install.version}:
        assert differences_after_upgrade(db, fresh, version) == []


def test_the_comparison_notices_any_step_that_an_upgrade_leaves_out(db, upgrade_script):
    fresh = schema_of(db)
    for omitted in UPGRADE_STATEMENTS:
        upgrade_script.write_text("\n".join(statement for statement in UPGRADE_STATEMENTS if statement != omitted))
        assert differences_after_upgrade(db, fresh, OLDER), f"not noticed: {omitted}"


def test_a_worker_that_meets_an_older_schema_idles_visibly_until_the_update(db, install, upgrade_script, receiver):
    mark = db.cluster.log_mark()
    db.execute(f"DROP EXTENSION hookline; CREATE EXTENSION hookline VERSION '{OLDER}'")
    db.create_endpoint(receiver.url())
    message_id = db.send()

    db.wait("SELECT state = 'outdated_schema' FROM hookline.workers")
    workers = db.wait_workers()
    check = db.health()["version"]
    assert not check.ok
    assert check.detail == f"the schema is {OLDER} and the library is {install.version}"
    assert "ALTER EXTENSION hookline UPDATE" in check.hint
    holds_for(lambda: receiver.count() == 0 and db.worker_pids() == workers, "the worker's idling", 1.5)
    assert len(complaints(db.cluster, mark)) <= 1

    db.execute("ALTER EXTENSION hookline UPDATE")

    db.wait_status(message_id)
    assert db.health()["version"].ok
