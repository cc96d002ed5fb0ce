"""The settings retention, inbox_retention and audit_retention."""

from tests.harness import holds_for, wait_for
from tests.harness.errors import refused
from tests.harness.history import write_history
from tests.harness.listener import SECRET
from tests.inbox.support import receive, wait_event
from tests.operations.support import LONG_AGO, URL, count

PRUNERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'hookline pruner' AND datname = current_database()"
)


def wait_count(db, view, rows):
    wait_for(lambda: count(db, view) == rows, f"{view} to have {rows} rows")


def test_nothing_goes_until_it_is_set_and_then_only_what_is_older(db):
    endpoint = db.create_endpoint(URL)
    write_history(db, endpoint.id, 1200, at=LONG_AGO)
    write_history(db, endpoint.id, 5, at="now() - interval '6 days'")
    db.wait_workers()
    db.configure(inbox_retention="1 day", audit_retention="1 day")
    holds_for(lambda: count(db, "messages") == 1205, "the history", 0.3)

    db.configure(retention="1 week")

    wait_count(db, "messages", 5)
    assert count(db, "attempts") == 5
    wait_for(lambda: db.value(PRUNERS) == 0, "the pruner to give back its slot")


def test_each_kind_expires_again_and_again(db, receiver):
    db.create_endpoint(receiver.url())
    db.call("pause_endpoint", db.create_endpoint(receiver.url(), "held").id)
    db.call("create_source", "hub", "github", [SECRET])
    held = db.send(tenant="held")
    db.configure(retention="1s", inbox_retention="1s", audit_retention="1s")

    for _ in range(2):
        db.send_many(20)
        assert not receive(db, delivery="same").duplicate
        wait_count(db, "messages", 1)
        wait_count(db, "inbox_events", 0)

    assert receiver.count() == 40
    assert [delivery.message_id for delivery in db.deliveries()] == [held]
    assert db.column("SELECT object_id FROM hookline.audit_log") == ["audit_retention"]


def test_the_inbox_has_a_setting_of_its_own(db):
    db.call("create_source", "hub", "github", [SECRET])
    wait_event(db, receive(db).event_id, "ignored")
    db.send()

    db.configure(retention="1s")

    wait_count(db, "messages", 0)
    assert count(db, "inbox_events") == 1


def test_a_copy_keeps_everything_until_it_is_resumed(db):
    write_history(db, db.create_endpoint(URL).id, 3, at=LONG_AGO)
    with db.cluster.reloaded({"hookline.enabled": False}):
        db.wait_workers(0)
        db.configure(retention="1 day")
        db.close()
        copy = db.cluster.create_database(extension=False, options=f"TEMPLATE {db.name}")
    copy.wait_workers()

    wait_count(db, "messages", 0)
    holds_for(lambda: count(copy, "messages") == 3, "the copy's history", 0.3)
    copy.call("resume")
    wait_count(copy, "messages", 0)
    db.cluster.drop_database(copy.name)


def test_process_applies_it_where_no_worker_runs(make_cluster):
    db = make_cluster({"shared_preload_libraries": None}).create_database()
    write_history(db, db.create_endpoint(URL).id, 3, at=LONG_AGO)
    db.configure(retention="1 day")

    db.call("process")

    assert count(db, "messages") == 0


def test_a_lack_of_slots_shows_in_health_and_delivery_goes_on(make_cluster, receiver):
    cluster = make_cluster({"max_worker_processes": 2, "max_logical_replication_workers": 0})
    db = cluster.create_database()
    write_history(db, db.create_endpoint(receiver.url()).id, 3, at=LONG_AGO)
    db.wait_workers()

    db.configure(retention="1 day")

    wait_for(lambda: not db.health()["retention"].ok, "health to turn bad")
    assert "max_worker_processes" in db.health()["retention"].hint
    db.wait_status(db.send())
    cluster.restart(config={"max_worker_processes": 3})
    wait_count(db, "messages", 1)
    assert db.health()["retention"].ok


def test_a_pass_keeps_nobody_from_dropping_the_extension_or_the_database(db):
    write_history(db, db.create_endpoint(URL).id, 10_000, at=LONG_AGO)
    db.configure(retention="1 day")
    wait_for(lambda: count(db, "messages") < 10_000, "the pass to begin")

    db.execute("DROP EXTENSION hookline")
    db.close()
    db.cluster.admin.execute(f"DROP DATABASE {db.name}")

    assert not db.cluster.admin.rows("SELECT FROM pg_stat_activity WHERE datname = %s", [db.name])


def test_values(db):
    for name in ("retention", "inbox_retention", "audit_retention"):
        accepted = [db.call("configure", name, value) for value in (" 30 days ", "NONE", "off", None)]
        assert accepted == ["30 days", "none", "none", "none"]
        # A bare number would be seconds, where days may well be meant.
        for value in ("0", "-1 day", "soon", "", 30, " 30.5", True):
            with refused("invalid_option", name):
                db.call("configure", name, value)
