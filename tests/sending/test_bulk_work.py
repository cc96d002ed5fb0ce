"""Replays and jobs beside fresh events."""

import itertools

import pytest

from tests.harness import Reply
from tests.sending.support import NO_RETRY, explain, now, wait_fanned_out


def replay_to_paused(db, receiver, start, **options):
    """A new endpoint, with all that was sent since `start` queued for it."""
    wait_fanned_out(db)
    endpoint = db.create_endpoint(receiver.script("/", Reply(200, delay=0.005)), **options)
    db.call("pause_endpoint", endpoint.id)
    db.call("replay", endpoint.id, start)
    return endpoint


@pytest.mark.parametrize(
    "limit",
    [
        {"max_in_flight": 1},
        {"rate_limit": {"per_second": 50}},
        {"max_in_flight": 1, "batch": {"max_size": 2, "max_wait": "0s"}},
    ],
    ids=["concurrency", "rate", "batches"],
)
def test_fresh_events_pass_a_replay(db, receiver, limit):
    start = now(db)
    old = db.send_many(5000)
    db.call("enable_endpoint", replay_to_paused(db, receiver, start, **limit).id)
    receiver.wait(5)

    for key in [None, "key", "key"]:
        db.wait_status(db.send(ordering_key=key))

    assert [row.status for row in db.deliveries(old[-1])] == ["pending"]
    assert all(row.state != "succeeded" for row in explain(db, old[-1]).values())


def test_fresh_events_and_a_single_resend_pass_retried_dead_letters(db, receiver):
    db.configure(circuit_failures=0)
    endpoint = db.create_endpoint(receiver.script("/", 500), retry_policy=NO_RETRY)
    old = db.send_many(500)
    db.wait_drained()
    receiver.script("/", 200)
    db.call("update_endpoint", endpoint.id, {"rate_limit": {"per_second": 10}})
    assert db.call("retry_dead") == 500

    fresh = db.send()
    db.wait_status(fresh)
    db.call("resend", fresh, endpoint.id)
    db.wait("SELECT count(*) = 2 FROM hookline.attempts WHERE message_id = %s", [fresh])

    assert receiver.ids().count(old[-1]) == 1


def test_a_replay_gets_every_fourth_request_beside_a_backlog_of_fresh_events(db, receiver):
    start = now(db)
    old = db.send_many(100)
    endpoint = replay_to_paused(db, receiver, start, max_in_flight=1)
    db.send_many(300)
    wait_fanned_out(db)
    db.call("enable_endpoint", endpoint.id)

    replayed = [request.id for request in receiver.wait(100)[:100] if request.id in old]

    assert 20 <= len(replayed) <= 30
    assert replayed == old[: len(replayed)]


@pytest.mark.parametrize("batch", [None, {"max_size": 7, "max_wait": "0s"}])
def test_a_key_keeps_its_order_across_a_replay_and_fresh_events(db, receiver, batch):
    start = now(db)
    old = [db.send(ordering_key="key") for _ in range(20)]
    endpoint = replay_to_paused(db, receiver, start, batch=batch)
    fresh = [db.send(ordering_key="key") for _ in range(20)]
    db.call("enable_endpoint", endpoint.id)
    db.wait_drained()

    batched = [item["id"] for request in receiver.requests() for item in request.data] if batch else None
    assert (batched or receiver.ids()) == old + fresh


@pytest.mark.parametrize("commits_late", [False, True])
def test_a_fresh_event_passes_a_jobs_messages_at_an_endpoint_that_keeps_up(db, receiver, commits_late):
    sender, numbers = db.session(), itertools.count(1)

    def answer(_):
        if next(numbers) == 300 and commits_late:
            sender.execute("COMMIT")
        return 200

    db.create_endpoint(receiver.script("/", answer))
    db.call("pause")
    ahead = db.send_many(6000)
    # As a job leaves them, but more, so that the outcome is plain.
    db.execute("UPDATE hookline_internal.outbox SET is_bulk = true")
    sender.execute("BEGIN")
    fresh = sender.send()
    if not commits_late:
        sender.execute("COMMIT")

    db.call("resume")

    receiver.wait(len(ahead) + 1, timeout=90)
    assert receiver.ids().index(fresh) < len(ahead) - 600
