"""Encryption of secrets and credentials at rest, and the rotation of its keys."""

import base64
import re

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.harness.errors import refused
from tests.sending.support import NO_RETRY, RETRY_LATE, deliver, first_attempt, fixed

BEARER = {"type": "bearer", "token": "bearer-token"}


@pytest.fixture
def use_keys(db):
    """Makes these lines the keys file, and reloads."""

    def use_keys(*lines):
        path = db.cluster.write_file("keys", "".join(f"{line}\n" for line in lines))
        db.cluster.reload({"hookline.encryption_keys_file": path})

    yield use_keys
    db.cluster.reload({"hookline.encryption_keys_file": None})


@pytest.fixture
def old(db):
    return db.call("generate_encryption_key")


@pytest.fixture
def new(db):
    return db.call("generate_encryption_key")


def id_of(key_line):
    return key_line.partition(":")[0]


def dump_of(db):
    return db.cluster.tool("pg_dump", db.name).stdout


def key_ids_in_use(db):
    return set(re.findall(r"enc:v1:([^:]+):", dump_of(db)))


def test_a_dump_holds_no_secret_or_credential(db, receiver, ca, use_keys, new):
    use_keys(new)
    tls = ca.client_identity()
    endpoint = db.create_endpoint(receiver.url(), auth=BEARER, headers={"X-Key": "header-value"}, tls=tls)
    rotated = db.call("rotate_secret", endpoint.id)
    seed = base64.b64encode(bytes(range(32))).decode()
    db.create_endpoint(receiver.url(), "other", signing="ed25519", secret=f"whsk_{seed}")
    plain = db.create_endpoint(receiver.url(), "other", secret="a-plain-shared-secret")
    for auth in [
        {"type": "basic", "username": "ann", "password": "basic-password"},
        {"type": "header", "name": "X-Api-Key", "value": "api-key-value"},
        {"type": "oauth2", "token_url": receiver.url(), "client_id": "id", "client_secret": "oauth-secret"},
    ]:
        db.call("update_endpoint", db.create_endpoint(receiver.url(), "other").id, {"auth": auth})
    request = deliver(db, receiver)
    assert (request.headers["authorization"], request.headers["x-key"]) == ("Bearer bearer-token", "header-value")
    assert request.verifies(endpoint.secret)
    assert db.call("endpoint_secret", endpoint.id).secret == rotated

    dump = dump_of(db)
    assert endpoint.id in dump
    hidden = [
        "bearer-token",
        "header-value",
        "basic-password",
        "api-key-value",
        "oauth-secret",
        "a-plain-shared-secret",
    ]
    hidden += ["whsec_", "whsk_", endpoint.secret[6:], rotated[6:], plain.secret[6:], seed, new.partition(":")[2]]
    assert [text for text in [*hidden, tls["client_key"].splitlines()[1]] if text in dump] == []


def test_a_restored_dump_delivers_with_the_same_key(db, receiver, use_keys, new):
    use_keys(new)
    endpoint = db.create_endpoint(receiver.url(), auth=BEARER)
    copy = db.cluster.create_database(extension=False)
    try:
        db.cluster.psql(copy.name, dump_of(db))
        copy.call("resume")
        assert deliver(copy, receiver).verifies(endpoint.secret)
    finally:
        db.cluster.drop_database(copy.name)


def test_a_stored_value_is_plain_aes_gcm(db, receiver, use_keys, new):
    use_keys(new)
    endpoint = db.create_endpoint(receiver.url())
    db.create_endpoint(receiver.url(), secret=endpoint.secret)
    cipher = AESGCM(base64.b64decode(new.partition(":")[2]))
    stored = re.findall(rf"enc:v1:{id_of(new)}:(\S+):(\S+):(\S+)", dump_of(db))
    assert len({iv for iv, _, _ in stored}) == 2
    for parts in stored:
        iv, tag, ciphertext = map(base64.b64decode, parts)
        assert cipher.decrypt(iv, ciphertext + tag, None).decode() == endpoint.secret


def test_plain_values_still_open_and_reseal_encrypts_them(db, receiver, use_keys, new):
    endpoint = db.create_endpoint(receiver.url(), auth=BEARER)
    db.call("rotate_secret", endpoint.id)
    use_keys(new)
    assert deliver(db, receiver).verifies(endpoint.secret)
    assert "bearer-token" in dump_of(db)

    assert [db.call("reseal_secrets") for _ in range(2)] == [1, 0]
    assert not re.search("bearer-token|whsec_", dump_of(db))
    assert deliver(db, receiver).verifies(endpoint.secret)


def test_after_a_reseal_the_old_key_can_go(db, receiver, use_keys, old, new):
    use_keys(old)
    endpoint = db.create_endpoint(receiver.url(), auth=BEARER, headers={"X-Key": "1"})
    db.call("rotate_secret", endpoint.id)
    use_keys(new, old)
    db.create_endpoint(receiver.url(), "other")
    assert key_ids_in_use(db) == {id_of(old), id_of(new)}
    assert deliver(db, receiver).verifies(endpoint.secret)

    assert db.call("reseal_secrets") == 1
    assert key_ids_in_use(db) == {id_of(new)}
    use_keys(new)
    assert deliver(db, receiver).verifies(endpoint.secret)
    assert db.health()["keys"].ok


def test_the_key_of_an_expired_secret_is_not_needed(db, receiver, use_keys, old, new):
    use_keys(old)
    endpoint = db.create_endpoint(receiver.url())
    use_keys(new, old)
    secret = db.call("rotate_secret", endpoint.id, "500ms")
    deliver(db, receiver)
    db.wait("SELECT previous = '[]' FROM hookline.endpoint_secret(%s)", [endpoint.id])
    use_keys(new)
    assert db.health()["keys"].ok
    assert deliver(db, receiver).verifies(secret)


def test_a_missing_key_fails_attempts_until_it_returns(db, receiver, use_keys, old, new):
    db.configure(circuit_failures=0)
    use_keys(old)
    endpoint = db.create_endpoint(receiver.url(), retry_policy=fixed("300ms"))
    deliver(db, receiver)
    use_keys(new)
    db.create_endpoint(receiver.url("/other"), "other")

    failed = first_attempt(db)
    assert (failed.error_kind, receiver.count("/")) == ("config", 1)
    assert id_of(old) in failed.error
    assert not db.health()["keys"].ok
    assert id_of(old) in db.health()["keys"].detail
    for call in [("endpoint_secret", endpoint.id), ("reseal_secrets",)]:
        with refused("unavailable", id_of(old)):
            db.call(*call)
    deliver(db, receiver, tenant="other")

    use_keys(new, old)
    db.wait_status(failed.message_id)
    assert receiver.requests("/")[-1].verifies(endpoint.secret)
    assert db.health()["keys"].ok


def test_an_endpoint_whose_key_is_lost_for_good_can_get_a_new_secret(db, receiver, use_keys, old, new):
    use_keys(old)
    endpoint = db.create_endpoint(receiver.url(), retry_policy=RETRY_LATE)
    use_keys(new)
    secret = db.call("rotate_secret", endpoint.id, "0s")
    assert deliver(db, receiver).verifies(secret)


def test_another_key_under_the_same_id_is_reported(db, receiver, use_keys, old, new):
    use_keys(old)
    db.create_endpoint(receiver.url(), retry_policy=NO_RETRY)
    use_keys(new.replace(id_of(new), id_of(old)))
    failed = first_attempt(db)
    assert (failed.error_kind, receiver.count()) == ("config", 0)
    assert id_of(old) in failed.error


def test_a_faulty_keys_file_never_leads_to_plain_storage(db, receiver, use_keys, new):
    for lines, fault in [([new, "short:aHVzaGh1c2g="], "line 2"), ([new, new], "line 2"), ([], "no key")]:
        use_keys(*lines)
        with refused("unavailable", "hookline.encryption_keys_file", fault):
            db.create_endpoint(receiver.url())
        check = db.health()["configuration"]
        assert not check.ok
        assert fault in check.detail
        assert "aHVzaGh1c2g" not in check.detail
