"""Declaring connections, and endpoints that use them. No cloud's real address is ever sent to here."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import wait_for
from tests.harness.brokers import LOGIN, PASSWORD
from tests.harness.errors import refused

from . import fakes
from .targets import ONCE, Kafka, Nats, PubSub, Redis, ServiceBus, delivered, first_attempt

PRIVATE = "do-not-quote-me"
AWS_KEY = {"access_key_id": "AKIDEXAMPLE", "secret_access_key": PRIVATE}
REGION = {"region": "eu-west-1"}
REDIS = {"url": "redis://broker.example"}
GOOD = {
    **dict.fromkeys(["sqs", "sns", "eventbridge", "s3"], (REGION, AWS_KEY)),
    "pubsub": ({}, fakes.key_file()),
    "servicebus": ({"url": "https://bus.example"}, fakes.SAS_LOGIN),
    "kafka": ({"brokers": "a.example:9092, b.example"}, None),
    "rabbitmq": ({"url": "amqp://broker.example"}, LOGIN),
    "nats": ({"url": ["nats://a.example", "tls://b.example"]}, None),
    "redis": (REDIS, None),
}
BAD_CONNECTIONS = [
    ("invalid_option", "one of: sqs", "smtp", {}, None),
    ("invalid_option", "JSON object", "redis", None, None),
    ("invalid_option", "config.url is required", "redis", {}, None),
    ("invalid_option", "valid keys: url", "redis", {**REDIS, "password": PRIVATE}, None),
    ("invalid_url", "credentials", "redis", {"url": f"redis://:{PRIVATE}@broker.example"}, None),
    ("invalid_url", "no query", "redis", {"url": f"redis://broker.example?password={PRIVATE}"}, None),
    ("invalid_url", "redis://", "redis", {"url": "https://broker.example"}, None),
    ("invalid_url", "database", "redis", {"url": "redis://broker.example/x"}, None),
    ("invalid_url", "tls is false", "redis", {"url": "rediss://broker.example", "tls": False}, None),
    ("invalid_option", "config.tls", "redis", {**REDIS, "tls": "yes"}, None),
    ("invalid_option", "PEM", "redis", {**REDIS, "tls": {"ca_cert": PRIVATE}}, None),
    ("invalid_option", "max_message_bytes", "redis", {**REDIS, "max_message_bytes": 0}, None),
    ("invalid_secret", "{username, password}", "redis", REDIS, {"username": PRIVATE}),
    ("invalid_secret", "credentials.password", "redis", REDIS, {"password": 5}),
    ("invalid_secret", "enc:", "redis", REDIS, {"password": f"enc:{PRIVATE}"}),
    ("invalid_secret", "bare name", "redis", REDIS, {"password": f"file:../{PRIVATE}"}),
    ("invalid_secret", "JSON object", "redis", REDIS, f'"{PRIVATE}"'),
    ("invalid_secret", "username", "rabbitmq", GOOD["rabbitmq"][0], None),
    ("invalid_url", "virtual host", "rabbitmq", {"url": "amqp://broker.example/" + "v" * 256}, LOGIN),
    ("invalid_secret", "credentials file", "nats", GOOD["nats"][0], {"creds": PRIVATE}),
    ("invalid_option", "servers", "kafka", {"brokers": []}, None),
    ("invalid_option", "host:port", "kafka", {"brokers": "SSL://broker.example:9092"}, None),
    ("invalid_option", "scram-sha-256", "kafka", {"brokers": "broker.example", "sasl_mechanism": "gssapi"}, LOGIN),
    ("invalid_option", "region", "sqs", {"region": "other.example/"}, AWS_KEY),
    ("invalid_secret", "access_key_id", "s3", REGION, None),
    ("invalid_option", "scheme", "s3", {**REGION, "endpoint_url": "http://store.example", "tls": True}, AWS_KEY),
    ("invalid_secret", "service account", "pubsub", {}, None),
    (
        "invalid_secret",
        "service account",
        "pubsub",
        {},
        {"service_account": {**fakes.key_file(), "type": "external_account"}},
    ),
    ("invalid_secret", "SharedAccessKey", "servicebus", GOOD["servicebus"][0], {"connection_string": PRIVATE}),
]
BAD_PLACES = {
    "sqs": [{}, {"queue_url": "https://other.example/1/q"}, {"queue_url": "https://sqs.eu-west-1.amazonaws.com/q"}],
    "sns": [{"topic_arn": "orders"}, {"topic_arn": "arn:aws:sns:us-east-1:1:orders"}],
    "eventbridge": [{"event_bus_name": "a b"}, {"event_bus_name": "a", "source": "aws.ec2"}],
    "s3": [
        {"bucket": "other.example/"},
        {"bucket": "Logs"},
        *({"bucket": "logs", "prefix": p} for p in ("../", "/a", "a//")),
    ],
    "pubsub": [{"topic": "orders"}, {"topic": "projects/../topics/orders"}, {"topic": "projects/p/topics/goog1"}],
    "servicebus": [{"queue_or_topic": name} for name in ("../q", "q?x", "//other.example", "")],
    "kafka": [{"topic": "a b"}, {"topic": ".."}, {"topic": "t", "brokers": "other.example"}],
    "rabbitmq": [{}, {"exchange": "é" * 128}, {"exchange": "e", "routing_key": "k" * 256}],
    "nats": [{"subject": name} for name in ("a b", "a.*", "a.", "$JS.API.STREAM.DELETE.x")]
    + [{"subject": "a", "prefix": "b"}],
    "redis": [{"stream": ""}, {"stream": "s", "max_len": 0}, {"stream": "s", "url": "redis://other.example"}],
}


def to_stream(connection="events", stream="orders"):
    return {"connection": connection, "stream": stream}


def dump_of(db):
    return db.cluster.tool("pg_dump", db.name).stdout


def test_a_bad_connection_is_refused_when_saved(db):
    for code, mention, kind, config, credentials in BAD_CONNECTIONS:
        with refused(code, mention, hides=PRIVATE):
            db.call("create_connection", "events", kind, config, credentials)
    for name in (None, "", "a b", "n" * 64):
        with refused("invalid_option", "name"):
            db.call("create_connection", name, "redis", REDIS)
    assert db.rows("SELECT * FROM hookline.connections") == []


def test_a_bad_destination_is_refused_when_saved(db):
    for kind, places in BAD_PLACES.items():
        db.call("create_connection", kind, kind.upper(), *GOOD[kind])
        for place in places:
            with refused("invalid_option", "destination"):
                db.create_endpoint(None, destination={"connection": kind, **place})
    for destination in ({}, '"redis"', {"connection": 5}):
        with refused("invalid_option", "destination"):
            db.create_endpoint(None, destination=destination)
    with refused("not_found", "connection"):
        db.create_endpoint(None, destination=to_stream("missing"))
    for_http = {"headers": {"x": "1"}, "auth": {"type": "bearer", "token": "t"}, "legacy_signature": {"header": "x"}}
    for name, value in for_http.items():
        with refused("invalid_option", name, "destination"):
            db.create_endpoint(None, destination=to_stream("redis"), **{name: value})
    assert db.rows("SELECT * FROM hookline.endpoints") == []


def test_a_deploy_script_can_be_rerun_and_each_change_is_audited(db):
    assert [db.call("create_connection", "events", "redis", REDIS, LOGIN) for _ in range(2)] == [True, False]
    assert [db.call("update_connection", "events", {"credentials": None}) for _ in range(2)] == [True, False]
    assert db.row("SELECT type, config, credential_names, endpoints FROM hookline.connections") == (
        "redis",
        REDIS,
        [],
        0,
    )
    assert [db.call("drop_connection", "events") for _ in range(2)] == [True, False]
    for function, arguments in [("update_connection", [{}]), ("test_connection", [])]:
        with refused("not_found", "events"):
            db.call(function, "events", *arguments)

    log = db.rows(
        "SELECT action, object_id, new_values -> 'replaced' AS replaced FROM hookline.audit_log ORDER BY created_at"
    )
    assert log == [
        ("create_connection", "events", ["credentials"]),
        ("update_connection", "events", ["credentials"]),
        ("drop_connection", "events", None),
    ]


def test_only_a_superuser_declares_connections(db, make):
    redis, admin = make(Redis), db.as_new_role("hookline_admin")
    redis.declare(db)
    for function, arguments in [
        ("create_connection", ["redis", REDIS]),
        ("update_connection", [{}]),
        ("drop_connection", []),
    ]:
        with refused("permission_denied", "superuser"):
            admin.call(function, "events", *arguments)

    redis.endpoint(admin)

    assert admin.call("test_connection", "events").ok
    assert db.as_new_role("hookline_reader").value("SELECT endpoints FROM hookline.connections") == 1
    assert [delivered(db)] == redis.ids()


def test_a_connection_in_use_stays_usable(db):
    db.call("create_connection", "events", "redis", REDIS)
    endpoint = db.create_endpoint(None, destination=to_stream())

    with refused("in_use", endpoint.id):
        db.call("drop_connection", "events")
    with refused("in_use", endpoint.id, "stream"):
        db.call("create_connection", "events", "nats", *GOOD["nats"])

    db.call("delete_tenant", "acme")
    assert "orders" not in dump_of(db)
    assert db.call("drop_connection", "events")


def test_a_drop_waits_for_an_endpoint_that_is_being_created(db):
    db.call("create_connection", "events", "redis", REDIS)
    with ThreadPoolExecutor() as pool:
        with db.connection.transaction():
            db.create_endpoint(None, destination=to_stream())
            drop = pool.submit(db.session().call, "drop_connection", "events")
            db.wait("SELECT count(*) FROM pg_locks WHERE NOT granted")
        with refused("in_use"):
            drop.result()


def test_pending_work_follows_an_endpoint_between_url_and_destination(db, make, receiver):
    redis = make(Redis)
    redis.declare(db)
    destination = {"connection": "events", **redis.keys}
    endpoint = db.create_endpoint(receiver.script("/", 500, 200), retry_policy={"kind": "fixed", "delay": "1h"})
    attempt = first_attempt(db)
    with refused("invalid_option", "url", "destination"):
        db.call("update_endpoint", endpoint.id, {"destination": destination})

    db.call("update_endpoint", endpoint.id, {"url": None, "destination": destination})
    db.call("retry_delivery", attempt.delivery_id)

    db.wait_status(attempt.message_id)
    assert db.row("SELECT url, destination FROM hookline.endpoints") == (None, destination)
    with refused("invalid_url", "required"):
        db.call("update_endpoint", endpoint.id, {"destination": None})
    db.call("update_endpoint", endpoint.id, {"url": receiver.url(), "destination": None})
    assert (redis.ids(), delivered(db)) == ([attempt.message_id], receiver.ids()[-1])
    assert db.value("SELECT verified_at FROM hookline.endpoints") is None


def test_a_destination_needs_no_challenge(db, make):
    db.configure(require_verified_endpoints=True)
    endpoint = make(Redis).attach(db)
    delivered(db)
    with refused("not_supported"):
        db.call("verify_endpoint", endpoint.id)


def test_transforms_batches_and_the_circuit_apply(db, make):
    redis = make(Redis)
    db.configure(circuit_failures=1)
    secret = redis.attach(db, transform={"wrap": "order"}, batch={"max_size": 3}).secret

    db.send_many(3)
    db.wait_drained()

    (arrival,) = redis.read()
    arrival.verify(secret)
    assert arrival.id.startswith("bat_") and arrival.body.count(b'"order":') == 3
    redis.set_gates("closed")
    db.wait_attempts(1, db.send_many(3)[0])
    db.wait("SELECT state = 'circuit_open' FROM hookline.explain_message(%s)", [db.send()])


def test_secrets_are_encrypted_and_shown_nowhere(db, make, broker_ca):
    redis, identity = make(Redis), broker_ca.client_identity()
    old, new = (db.call("generate_encryption_key") for _ in range(2))
    config = {"url": f"rediss://hooks.test:{redis.ports.tls}/2", "tls": {"ca_cert": broker_ca.pem, **identity}}
    with db.cluster.reloaded({"hookline.encryption_keys_file": db.cluster.write_file("keys", old)}):
        assert [redis.declare(db, **config) for _ in range(2)] == [True, False]
        redis.endpoint(db, retry_policy=ONCE)
        delivered(db)
        for text in (dump_of(db), db.cluster.log()):
            assert PASSWORD not in text and identity["client_key"].splitlines()[1] not in text
        assert db.value("SELECT config FROM hookline.connections") == config | {"tls": True}

        db.cluster.write_file("keys", f"{new}\n{old}")
        assert db.call("reseal_secrets") == 2
        db.cluster.write_file("keys", new)
        assert set(re.findall(r"enc:v1:([^:]+):", dump_of(db))) == {new.split(":")[0]}
        delivered(db)

        db.call("delete_tenant", "acme")
        db.cluster.write_file("keys", old)
        assert not db.health()["keys"].ok
        assert new.split(":")[0] in db.call("test_connection", "events").error


def test_a_credential_in_a_file_is_read_at_each_use(db, make):
    redis, file = make(Redis), db.cluster.write_file("secrets/redis", "outdated")
    with db.cluster.reloaded({"hookline.secrets_dir": file.parent}):
        redis.declare(db, {"password": "file:redis"})
        redis.endpoint(db, retry_policy=ONCE)
        assert first_attempt(db).error

        db.cluster.write_file("secrets/redis", f"{PASSWORD}\n")

        delivered(db)
        assert PASSWORD not in dump_of(db)


@pytest.mark.parametrize("kind", [Redis, Nats, Kafka, PubSub])
def test_a_connection_may_be_private_but_obeys_the_other_rules(db, make, kind):
    target = make(kind)
    target.attach(db, retry_policy=ONCE)
    with db.cluster.reloaded({"hookline.allow_private_networks": False, "hookline.allow_http": False}):
        delivered(db)
    for rule in ({"hookline.only_hosts": "hooks.test"}, {"hookline.deny_cidrs": "127.0.0.0/8"}):
        with db.cluster.reloaded(rule):
            wait_for(lambda: first_attempt(db).error_kind == "blocked", "the worker to follow the reload")


def test_test_connection_can_be_cancelled_and_refuses_a_transaction_that_wrote(db, make):
    redis = make(Redis)
    redis.declare(db)
    redis.set_gates("silent")
    with refused("transaction_has_written"), db.connection.transaction():
        db.send()
        db.call("test_connection", "events")

    db.execute("SET statement_timeout = '200ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.call("test_connection", "events")

    wait_for(lambda: redis.count("open_connections") == 0, "the socket to close", 3)


def test_silent_brokers_hold_up_neither_http_nor_a_shutdown(make_cluster, make, make_receiver):
    db, receiver = make_cluster().create_database(), make_receiver()
    db.configure(timeout="5min", connect_timeout="1min")
    silent = [make(kind) for kind in (Redis, Nats, Kafka, ServiceBus)]
    for target in silent:
        db.call("create_connection", target.type, target.type, target.config, target.credentials)
        db.create_endpoint(None, destination={"connection": target.type, **target.keys})
    delivered(db)
    for target in silent:
        target.set_gates("silent")
    # These two never get as far as a login.
    address = f"127.0.0.1:{silent[0].gates[0].port}"
    for kind, config, key in [
        ("rabbitmq", {"url": f"amqp://{address}"}, "exchange"),
        ("kafka", {"brokers": address}, "topic"),
    ]:
        db.call("create_connection", f"new_{kind}", kind, config, LOGIN)
        db.create_endpoint(None, destination={"connection": f"new_{kind}", key: "orders"})
    db.create_endpoint(receiver.url())

    db.send_many(300)

    receiver.wait(300)
    assert db.value("SELECT count(*) FROM hookline.attempts WHERE url LIKE 'connection:%'") == len(silent)
    db.cluster.stop("fast", timeout=10)


def test_a_batch_stays_within_the_size_limit(db, make):
    redis = make(Redis)
    redis.declare(db, max_message_bytes=20_000)
    redis.endpoint(db, batch={"max_size": 20, "max_wait": "100ms"}, retry_policy=ONCE)

    db.execute("SELECT hookline.send('acme', 'order.paid', to_json(repeat('x', 3000))) FROM generate_series(1, 20)")
    db.wait_drained()

    assert db.column("SELECT status FROM hookline.deliveries") == ["succeeded"] * 20
    assert 4 <= len(redis.read()) < 20
