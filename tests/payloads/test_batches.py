"""Several events in one request."""

import time

import pytest

from tests.harness import wait_for
from tests.payloads.support import pinned_endpoint
from tests.sending.support import NO_RETRY, RETRY_LATE, RETRY_SOON, endpoint_row, explain, stays_at, wait_fanned_out


def of_size(size, wait="60s"):
    return {"max_size": size, "max_wait": wait}


def ids(*requests):
    return [item["id"] for request in requests for item in request.data]


@pytest.mark.parametrize("envelope", [True, False])
def test_a_full_batch_goes_at_once_and_verifies(db, receiver, envelope):
    db.configure(envelope=envelope)
    secret = db.create_endpoint(receiver.url(), batch=of_size(3)).secret
    sent = {db.send(data): value for data, value in [('{"a": 1}', {"a": 1}), ("[1]", [1]), ("7", 7)]}
    [request] = receiver.wait()
    assert request.verifies(secret)
    assert (request.id[:4], request.json["type"]) == ("bat_", "hookline.batch")
    assert [list(item) for item in request.data] == [["id", "type", "timestamp", "data"]] * 3
    assert [(item["id"], item["data"]) for item in request.data] == list(sent.items())
    assert sorted(attempt.message_id for attempt in db.wait_attempts(3)) == sorted(sent)


def test_the_remainder_waits_and_says_why(db, receiver):
    endpoint = db.create_endpoint(receiver.url(), batch=of_size(10))
    sent = db.send_many(25)
    assert sorted(ids(*receiver.wait(2))) == sorted(sent[:20])
    stays_at(receiver, 2)
    assert "batch" in explain(db, sent[-1])[endpoint.id].reason
    db.call("update_endpoint", endpoint.id, {"batch": None})
    assert sorted(request.id for request in receiver.wait(7)[2:]) == sorted(sent[20:])


def test_a_batch_goes_when_its_oldest_event_has_waited(db, receiver):
    db.create_endpoint(receiver.url(), batch=of_size(1000, "1s"))
    started = time.monotonic()
    sent = []
    wait_for(lambda: sent.append(db.send()) or receiver.count(), "a batch while events keep coming")
    first = receiver.requests()[0]
    assert first.arrived - started >= 0.99
    assert len(first.data) > 1
    db.wait_drained()
    assert sorted(ids(*receiver.requests())) == sorted(sent)


def test_a_batch_goes_when_its_bytes_are_full(db, receiver):
    db.configure(max_payload_bytes=10_000)
    db.create_endpoint(receiver.url(), batch=of_size(100))
    for _ in range(7):
        db.send({"text": "x" * 2800})
    assert [(len(request.data), len(request.body) <= 10_000) for request in receiver.wait(2)] == [(3, True)] * 2
    stays_at(receiver, 2)


def test_a_batch_fails_whole_and_is_retried_under_its_id(db, receiver):
    db.create_endpoint(receiver.script("/", 500, 200), batch=of_size(5), retry_policy=RETRY_SOON)
    sent = db.send_many(5)
    db.wait_drained()
    failed, retried = receiver.requests()
    assert (retried.id, retried.body) == (failed.id, failed.body)
    assert [[attempt.status_code for attempt in db.attempts(message)] for message in sent] == [[500, 200]] * 5


def test_a_batch_counts_once_for_the_circuit(db, receiver):
    db.configure(circuit_failures=2, circuit_open="1h")
    endpoint = db.create_endpoint(receiver.script("/", 500), batch=of_size(10), retry_policy=NO_RETRY)
    for failures, state in [(1, "closed"), (2, "open")]:
        db.send_many(10)
        db.wait_attempts(10 * failures)
        row = endpoint_row(db, endpoint.id)
        assert (row.consecutive_failures, row.circuit_state) == (failures, state)


def test_a_batch_counts_once_for_the_rate(db, receiver):
    db.create_endpoint(receiver.url(), batch=of_size(10), rate_limit={"per_second": 0.01, "burst": 3})
    db.send_many(50)
    assert [len(request.data) for request in receiver.wait(3)] == [10] * 3
    stays_at(receiver, 3)


def test_order_within_a_key_holds_across_batches_and_failures(db, receiver):
    db.create_endpoint(receiver.script("/", 500, 200, 500, 200), batch=of_size(8, "50ms"), retry_policy=RETRY_SOON)
    db.execute("""
        SELECT hookline.send('acme', 'order.paid', n, ordering_key => (n % 3)::text) FROM generate_series(0, 89) n""")
    db.wait_drained()
    arrived = [item["data"] for request in receiver.requests() if request.status == 200 for item in request.data]
    assert [[n for n in arrived if n % 3 == key] for key in range(3)] == [list(range(key, 90, 3)) for key in range(3)]
    assert receiver.count() < 30


def test_events_of_one_key_fill_a_batch(db, receiver):
    db.create_endpoint(receiver.url(), batch=of_size(4))
    sent = [db.send(ordering_key="key") for _ in range(8)]
    assert ids(*receiver.wait(2)) == sent


def test_a_failed_downgrade_leaves_the_rest_of_the_batch_alone(db, receiver):
    statements = "IF data ->> 'n' = '2' THEN RAISE 'no way'; END IF; RETURN data"
    pinned_endpoint(db, receiver.url(), statements, batch=of_size(3, "1s"), retry_policy=RETRY_LATE)
    first, bad, last = db.send_many(3)
    db.wait_attempts(3)
    assert "no way" in db.attempts(bad)[0].error
    assert ids(*receiver.requests()) == [first, last]


@pytest.mark.parametrize("action", ["cancel_message", "erase_message"])
def test_a_withdrawn_event_is_left_out_of_the_batch_that_it_waited_for(db, receiver, action):
    db.create_endpoint(receiver.url(), batch=of_size(3))
    kept, withdrawn = db.send_many(2)
    wait_fanned_out(db)
    db.call(action, withdrawn)
    later = db.send_many(2)
    assert ids(*receiver.wait()) == [kept, *later]
