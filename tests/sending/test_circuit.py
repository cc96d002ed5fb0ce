"""The circuit breaker."""

from itertools import pairwise

from tests.harness import Hang, Reply
from tests.sending.support import (
    NO_RETRY,
    RETRY_LATE,
    RETRY_SOON,
    deliver,
    endpoint_row,
    event_types,
    first_attempt,
    stays_at,
    wait_endpoint,
    wait_fanned_out,
)


def open_circuit(db, receiver, period="1h"):
    """An endpoint whose circuit has opened, after two messages that died."""
    db.configure(circuit_failures=2, circuit_open=period)
    endpoint = db.create_endpoint(receiver.script("/", 500), retry_policy=NO_RETRY)
    db.send_many(2)
    wait_endpoint(db, endpoint.id, "circuit_state <> 'closed'")
    return endpoint


def test_it_opens_probes_once_doubles_and_closes_using_up_no_attempts(db, receiver):
    db.configure(circuit_failures=3, circuit_open="400ms", circuit_max_open="1s")
    endpoint = db.create_endpoint(receiver.script("/", *[Reply(500, delay=0.05)] * 7, 200), retry_policy=RETRY_LATE)
    for _ in range(2):
        first_attempt(db)
    assert wait_endpoint(db, endpoint.id, "consecutive_failures = 2").circuit_state == "closed"
    first_attempt(db)
    assert wait_endpoint(db, endpoint.id, "circuit_state <> 'closed'").failing_since is not None

    held = db.send_many(20)
    requests = receiver.wait(3 + 20)
    # The third failure opens it, four probes fail, and the fifth succeeds.
    waits = [probe.arrived - failure.ended for failure, probe in pairwise(requests[2:8])]
    for wait, period in zip(waits, [0.4, 0.8, 1, 1, 1], strict=True):
        assert wait > period - 0.02, waits
    assert max(waits) < 3.2, "without the cap, the fourth wait would be this long"

    db.wait_attempts(3 + 20)
    assert {row.attempts for row in db.deliveries() if row.message_id in held} == {1}
    row = wait_endpoint(db, endpoint.id, "circuit_state = 'closed'")
    assert (row.consecutive_failures, row.failing_since, row.circuit_open_until) == (0, None, None)
    assert event_types(db) == ["endpoint.circuit_opened", "endpoint.circuit_closed"]


def test_nothing_goes_beside_a_probe(db, receiver):
    endpoint = open_circuit(db, receiver, "200ms")
    hang = Hang()
    receiver.script("/", hang)
    db.send_many(10)
    receiver.wait(3)
    stays_at(receiver, 3, seconds=0.6)
    assert endpoint_row(db, endpoint.id).circuit_state == "half_open"
    hang.release()
    db.wait_drained()
    assert receiver.count() == 12


def test_a_success_starts_the_count_again(db, receiver):
    db.configure(circuit_failures=3, circuit_open="1h")
    db.create_endpoint(receiver.script("/", 500, 500, 200, 500, 500, 200), retry_policy=RETRY_SOON)
    for _ in range(2):
        db.wait_status(db.send())
    assert event_types(db) == []


def test_zero_failures_means_no_breaker(db, receiver):
    db.configure(circuit_failures=0)
    db.create_endpoint(receiver.script("/", *[500] * 15, 200), retry_policy=RETRY_SOON)
    db.wait_status(db.send())
    assert event_types(db) == []


def test_it_holds_one_endpoint_only(db, receiver):
    open_circuit(db, receiver)
    db.create_endpoint(receiver.url("/other"))
    assert deliver(db, receiver).path == "/other"
    stays_at(receiver, 2, "/")


def test_it_stays_open_across_a_restart(db, receiver):
    endpoint = open_circuit(db, receiver)
    before = endpoint_row(db, endpoint.id)
    db.send()
    db.cluster.restart()
    db.wait_workers(2)
    db.send()
    wait_fanned_out(db)
    stays_at(receiver, 2)
    assert endpoint_row(db, endpoint.id) == before


def test_enable_endpoint_closes_it(db, receiver):
    endpoint = open_circuit(db, receiver)
    held = db.send()
    receiver.script("/", 200)
    assert db.call("enable_endpoint", endpoint.id) is True
    assert endpoint_row(db, endpoint.id).circuit_state == "closed"
    db.wait_status(held)


def test_a_new_url_closes_it_and_other_changes_do_not(db, receiver):
    endpoint = open_circuit(db, receiver)
    held = db.send()
    db.call("update_endpoint", endpoint.id, {"description": "still down"})
    stays_at(receiver, 2)
    db.call("update_endpoint", endpoint.id, {"url": receiver.url("/repaired")})
    db.wait_status(held)
