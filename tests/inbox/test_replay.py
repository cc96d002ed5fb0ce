"""Handing events to their handlers again, and explaining where one stands."""

from tests.harness.errors import refused
from tests.inbox.support import NO_RETRY, add_handler, attempts, define_function, receive, wait_event


def test_a_replay_starts_over_and_keeps_the_history(shared, source):
    shared.call("update_source", source, NO_RETRY)
    event_id = wait_event(shared, receive(shared, source=source).event_id, "ignored").id
    add_handler(shared, "RAISE 'a bug'", source, source)

    assert shared.call("replay_inbox", event_id) is True
    wait_event(shared, event_id, "dead")
    define_function(shared, source, "NULL")
    for _ in range(2):
        assert shared.call("replay_inbox", event_id) is True
        wait_event(shared, event_id)

    assert [(attempt.number, attempt.ok) for attempt in attempts(shared, event_id)] == [
        (1, False),
        (1, True),
        (1, True),
    ]
    with refused("not_found", "evt_none"):
        shared.call("replay_inbox", "evt_none")


def test_replay_since_picks_by_time_and_status(shared, source):
    def ended(event_type, status):
        return wait_event(shared, receive(shared, source=source, event=event_type).event_id, status)

    shared.call("update_source", source, NO_RETRY)
    add_handler(shared, "ASSERT e.type = 'good'", source, source, event_types=["good", "bad"])
    old, dead, processed, _ = (
        ended("bad", "dead"),
        ended("bad", "dead"),
        ended("good", "processed"),
        ended("x", "ignored"),
    )
    define_function(shared, source, "NULL")

    assert shared.call("replay_inbox_since", source, dead.received_at, "dead") == 1
    wait_event(shared, dead.id)
    assert [len(attempts(shared, one.id)) for one in (old, dead, processed)] == [1, 2, 1]
    assert [shared.call("replay_inbox_since", source, old.received_at, status) for status in ("ignored", "all")] == [
        1,
        4,
    ]
    with refused("invalid_option", "dead"):
        shared.call("replay_inbox_since", source, old.received_at, "failed")


def test_explain_message_says_where_an_event_stands(inbox):
    reader = inbox.as_new_role("hookline_reader")

    def assert_explained(state, words):
        explanation = reader.call("explain_message", event_id)
        assert (explanation.endpoint_id, explanation.state) == (None, state)
        assert words in explanation.reason

    event_id = wait_event(inbox, receive(inbox).event_id, "ignored").id
    assert_explained("ignored", "'push'")
    inbox.call("update_source", "hub", {"pull": True, "retry_policy": {"kind": "schedule", "delays": ["1h"]}})
    inbox.call("replay_inbox", event_id)
    assert_explained("due", "claim_inbox")
    inbox.call("pause")
    assert_explained("paused", "resume()")
    inbox.call("resume")
    for ending in ("retrying", "dead"):
        token = inbox.call("claim_inbox", "hub").token
        assert_explained("processing", "under way")
        assert inbox.call("replay_inbox", event_id) is False
        inbox.call("fail_inbox", event_id, token, "no such order")
        assert_explained(ending, "no such order")
        inbox.call("replay_inbox", event_id)
    inbox.call("complete_inbox", event_id, inbox.call("claim_inbox", "hub").token)
    assert_explained("processed", "attempt 1")
    inbox.call("erase_message", event_id)
    assert_explained("erased", "erased at")
