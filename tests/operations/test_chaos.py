"""The setting chaos."""

import json
from datetime import timedelta

import pytest

from tests.harness import Hang, wait_for
from tests.harness.errors import refused
from tests.operations.support import NO_RETRY, metrics, wait_metric


@pytest.fixture
def chaotic(db):
    with db.cluster.reloaded({"hookline.allow_chaos": True}):
        yield db


def inject(db, **options):
    db.configure(chaos=json.dumps(options))


def test_it_is_refused_unless_the_server_allows_it(db):
    with refused("permission_denied", "hookline.allow_chaos"):
        inject(db, failure_rate=0.5)

    assert [db.call("configure", "chaos", value) for value in (None, " Off ")] == ["none"] * 2


def test_injected_failures_are_recorded_send_nothing_and_are_retried(chaotic, receiver):
    chaotic.configure(circuit_failures=0)
    chaotic.create_endpoint(receiver.url(), retry_policy={"kind": "fixed", "delay": "0s", "max_attempts": 50})
    inject(chaotic, failure_rate=0.5, status_codes=[500, 503])

    message_ids = chaotic.send_many(100)
    chaotic.wait_drained()

    failures = [attempt for attempt in chaotic.attempts() if attempt.error_kind]
    assert {(attempt.error_kind, attempt.status_code) for attempt in failures} == {("chaos", 500), ("chaos", 503)}
    assert sorted(receiver.ids()) == sorted(message_ids)
    wait_metric(chaotic, 'attempts_total{worker="1",result="chaos"}', len(failures))


def test_they_open_the_circuit_but_disable_no_endpoint(chaotic, receiver):
    chaotic.configure(circuit_failures=1)
    chaotic.create_endpoint(receiver.url(), retry_policy=NO_RETRY)
    inject(chaotic, failure_rate=1, status_codes=[410])

    chaotic.wait_status(chaotic.send(), "dead")

    chaotic.wait("SELECT circuit_state = 'open' FROM hookline.endpoints")
    assert chaotic.value("SELECT status FROM hookline.endpoints") == "enabled"


def test_latency_counts_against_the_timeout(chaotic, receiver):
    patient = chaotic.create_endpoint(receiver.url("/patient"))
    hasty = chaotic.create_endpoint(receiver.url("/hasty"), timeout="50ms", retry_policy=NO_RETRY)
    hung = chaotic.create_endpoint(receiver.script("/hung", Hang()), timeout="300ms", retry_policy=NO_RETRY)
    inject(chaotic, latency="200ms")

    attempts = {attempt.endpoint_id: attempt for attempt in chaotic.wait_attempts(3, chaotic.send())}

    assert [attempts[endpoint.id].error_kind for endpoint in (patient, hasty, hung)] == [None, "chaos", "timeout"]
    assert attempts[patient.id].duration >= timedelta(milliseconds=200)
    assert receiver.count("/hasty") == 0


def test_it_shows_in_health_and_ends_when_the_server_stops_allowing_it(db, receiver):
    db.create_endpoint(receiver.url(), retry_policy=NO_RETRY)
    with db.cluster.reloaded({"hookline.allow_chaos": True}):
        inject(db, failure_rate=1)
        assert (db.health()["chaos"].ok, metrics(db)["chaos"]) == (False, 1)
        db.wait_status(db.send(), "dead")

    assert (db.health()["chaos"].ok, metrics(db)["chaos"]) == (True, 0)
    wait_for(lambda: db.wait_attempts(1, db.send())[0].error_kind is None, "an attempt to succeed")


def test_malformed_values_are_refused(chaotic):
    for value, mention in {
        '{"failure_rate": 30}': "failure_rate",
        '{"failure_rate": "often"}': "failure_rate",
        '{"latency": "-1s"}': "latency",
        '{"latency": "1 day"}': "latency",
        '{"status_codes": []}': "status_codes",
        '{"status_codes": [200]}': "status_codes",
        '{"rate": 1}': "rate",
        "on": "chaos",
    }.items():
        with refused("invalid_option", mention):
            chaotic.configure(chaos=value)
