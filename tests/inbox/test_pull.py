"""Handlers in application code, which claim events and report back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import wait_for
from tests.harness.errors import refused
from tests.harness.listener import SECRET
from tests.inbox.support import add_handler, attempts, event, receive, wait_event


@pytest.fixture
def source(shared, name):
    policy = {"kind": "schedule", "delays": ["50ms"]}
    shared.call("create_source", name, "github", [SECRET], {"pull": True, "retry_policy": policy})
    return name


def claim(db, source, max_events=10, lease="1 min"):
    return db.rows("SELECT * FROM hookline.claim_inbox(%s, %s, %s)", [source, max_events, lease])


def test_events_are_claimed_oldest_first_and_completed_once(shared, source):
    event_ids = [receive(shared, {"n": n}, source).event_id for n in range(3)]

    first, second = claim(shared, source, 2)

    assert [(one.id, one.payload, one.attempt) for one in (first, second)] == [
        (event_ids[n], {"n": n}, 1) for n in (0, 1)
    ]
    assert event(shared, first.id).status == "processing"
    assert [one.id for one in claim(shared, source)] == event_ids[2:]
    assert shared.call("complete_inbox", first.id, second.token) is False
    with shared.connection.transaction(force_rollback=True):
        assert shared.call("complete_inbox", first.id, first.token) is True
    assert [shared.call("complete_inbox", first.id, first.token) for _ in range(2)] == [True, False]
    assert shared.call("fail_inbox", first.id, first.token, "late") is False
    assert (event(shared, first.id).status, claim(shared, source)) == ("processed", [])


def test_a_failed_event_is_retried_by_the_policy_and_then_dead(shared, source):
    event_id = receive(shared, source=source).event_id
    for number in (1, 2):
        (claimed,) = wait_for(lambda: claim(shared, source))
        assert shared.call("fail_inbox", event_id, claimed.token, f"failure {number}") is True

    assert event(shared, event_id).status == "dead"
    assert [attempt.error for attempt in attempts(shared, event_id)] == ["failure 1", "failure 2"]
    alerts = "SELECT type FROM hookline.operational_events WHERE data ->> 'inbox_event_id' = %s"
    assert shared.column(alerts, [event_id]) == ["inbox.dead"]


def test_a_lease_that_runs_out_counts_as_an_attempt_and_makes_its_token_stale(shared, source):
    event_id = receive(shared, source=source).event_id
    (lost,) = claim(shared, source, lease="10ms")
    (again,) = wait_for(lambda: claim(shared, source, lease="10ms"))

    assert again.attempt == 2
    assert shared.call("complete_inbox", event_id, lost.token) is False
    assert shared.call("fail_inbox", event_id, lost.token, "late") is False
    wait_for(lambda: not claim(shared, source) and event(shared, event_id).status == "dead")
    assert [attempt.error_kind for attempt in attempts(shared, event_id)] == ["lease_expired"] * 2


def test_concurrent_claims_share_the_events(shared, source):
    def work(_):
        session, done = shared.session(), []
        while claimed := claim(session, source, 3):
            done += [one.id for one in claimed if session.call("complete_inbox", one.id, one.token)]
        session.close()
        return done

    event_ids = [receive(shared, source=source).event_id for _ in range(100)]
    with ThreadPoolExecutor(6) as pool:
        assert sorted(event_id for done in pool.map(work, range(6)) for event_id in done) == sorted(event_ids)
    assert shared.value("SELECT max(attempt) FROM hookline.inbox_events WHERE source = %s", [source]) == 1


def test_sql_handlers_leave_a_pull_source_alone_and_a_pause_holds_both(inbox):
    inbox.call("create_source", "app", "github", [SECRET], {"pull": True})
    add_handler(inbox, "NULL", source="*")
    inbox.call("pause")
    pulled, handled = receive(inbox, source="app").event_id, receive(inbox).event_id
    inbox.call("process")
    assert (claim(inbox, "app"), event(inbox, handled).status) == ([], "pending")

    inbox.call("resume")

    wait_event(inbox, handled)
    assert [one.id for one in claim(inbox, "app")] == [pulled]


def test_a_bad_claim_is_refused(shared, source):
    for arguments in [(0, "1s"), (1001, "1s"), (None, "1s"), (1, "0s"), (1, "8 days")]:
        with refused("invalid_option", "max_events"):
            claim(shared, source, *arguments)
    with refused("not_found", "nobody"):
        claim(shared, "nobody")
    shared.call("update_source", source, {"pull": False})
    with refused("invalid_option", "pull"):
        claim(shared, source)
