"""Secrets and credentials given as file:NAME."""

import base64

import pytest

from tests.harness import Authority, Reply
from tests.harness.errors import refused
from tests.sending.support import NO_RETRY, RETRY_LATE, deliver, first_attempt, new_secret

BEARER = {"type": "bearer", "token": "file:token"}


@pytest.fixture
def put(cluster):
    """Writes a file in hookline.secrets_dir, and returns the reference to it."""
    paths = set()

    def put(name, content):
        paths.add(cluster.write_file(f"secrets/{name}", content))
        return f"file:{name}"

    yield put
    for path in paths:
        path.unlink()


def test_files_are_read_at_each_use_and_never_stored(db, receiver, put):
    secrets = [new_secret(), new_secret()]
    put("token", "unused")
    endpoint = db.create_endpoint(receiver.url(), secret=put("signing", new_secret()), auth=BEARER)
    for number, secret in enumerate(secrets):
        put("signing", f"{secret}\n")
        put("token", f"filed-token-{number}\r\n")
        request = deliver(db, receiver)
        assert request.verifies(secret)
        assert request.headers["authorization"] == f"Bearer filed-token-{number}"

    assert endpoint.secret == db.call("endpoint_secret", endpoint.id).secret == "file:signing"
    dump = db.cluster.tool("pg_dump", db.name).stdout
    assert "file:signing" in dump
    assert [text for text in [*secrets, "filed-token"] if text in dump] == []


def test_every_credential_may_be_a_file(db, make_receiver, put):
    private_ca = Authority()
    receiver = make_receiver(private_ca.server_context(clients=private_ca))
    pems = {"ca_cert": private_ca.pem, **private_ca.client_identity()}
    tls = {key: put(f"{key}.pem", pem) for key, pem in pems.items()}
    name, password = put("name", "ann\n"), put("password", "pw\n")
    login = "Basic " + base64.b64encode(b"ann:pw").decode()

    db.create_endpoint(receiver.url(), "basic", tls=tls, auth={"type": "basic", "username": name, "password": password})
    assert deliver(db, receiver, tenant="basic").headers["authorization"] == login

    db.create_endpoint(receiver.url(), "header", tls=tls, auth={"type": "header", "name": "x-key", "value": password})
    assert deliver(db, receiver, tenant="header").headers["x-key"] == "pw"

    token_url = receiver.script("/token", Reply(body='{"access_token": "issued"}'))
    oauth2 = {"type": "oauth2", "token_url": token_url, "client_id": name, "client_secret": password}
    db.create_endpoint(receiver.url(), "oauth2", tls=tls, auth=oauth2)
    assert deliver(db, receiver, tenant="oauth2").headers["authorization"] == "Bearer issued"
    assert receiver.requests("/token")[0].headers["authorization"] == login


def test_a_missing_file_fails_attempts_until_it_is_back(db, receiver, put):
    put("token", "t0ken")
    db.create_endpoint(receiver.url(), auth=BEARER, retry_policy=RETRY_LATE)
    (db.cluster.directory / "secrets/token").unlink()
    failed = first_attempt(db)
    assert (failed.error_kind, receiver.count()) == ("config", 0)
    assert "token" in failed.error

    put("token", "t0ken")
    db.call("retry_delivery", failed.delivery_id)
    db.wait_status(failed.message_id)


def test_a_file_with_unusable_content_is_not_quoted_in_the_error(db, receiver, put):
    put("token", "fine")
    db.create_endpoint(receiver.url(), secret=put("signing", new_secret()), auth=BEARER, retry_policy=NO_RETRY)
    for secret, token in [("hush", "fine"), (new_secret(), "hush\nX-Extra: hush")]:
        put("signing", secret)
        put("token", token)
        failed = first_attempt(db)
        assert failed.error_kind == "config"
        assert "hush" not in failed.error
    assert receiver.count() == 0


def test_without_secrets_dir_the_error_names_the_guc(db, receiver, put):
    db.create_endpoint(receiver.url(), secret=put("signing", new_secret()), retry_policy=NO_RETRY)
    with db.cluster.reloaded({"hookline.secrets_dir": None}):
        failed = first_attempt(db)
    assert failed.error_kind == "config"
    assert "hookline.secrets_dir" in failed.error


def test_only_a_bare_name_is_taken(db, receiver):
    outside = db.cluster.write_file("outside", new_secret())
    for reference in ["file:", "file:../outside", f"file:{outside}", "file:sub/name", "file:..", "file:.keep"]:
        with refused("invalid_secret", "secret"):
            db.create_endpoint(receiver.url(), secret=reference)
        with refused("invalid_secret", "auth.token"):
            db.create_endpoint(receiver.url(), auth={"type": "bearer", "token": reference})


def test_only_a_superuser_may_name_a_file(db, receiver, put):
    reference = put("token", new_secret())
    admin = db.as_new_role("hookline_admin")
    endpoint = admin.create_endpoint(receiver.url())
    for options in [
        {"secret": reference},
        {"secret": f" {reference}"},
        {"auth": BEARER},
        {"tls": {"ca_cert": reference}},
    ]:
        with refused("permission_denied"):
            admin.create_endpoint(receiver.url(), **options)
        with refused("permission_denied"):
            admin.call("update_endpoint", endpoint.id, options)
    with refused("permission_denied"):
        admin.call("rotate_secret", endpoint.id, secret=reference)


def test_only_a_superuser_may_redirect_what_uses_a_file(db, receiver, put):
    put("token", "t0ken")
    admin = db.as_new_role("hookline_admin")
    elsewhere = {"url": receiver.url("/elsewhere")}
    with_auth = db.create_endpoint(receiver.url(), auth=BEARER)
    with_secret = db.create_endpoint(receiver.url(), "other", secret=put("signing", new_secret()))
    for endpoint in [with_auth, with_secret]:
        with refused("permission_denied"):
            admin.call("update_endpoint", endpoint.id, elsewhere)
        assert admin.call("update_endpoint", endpoint.id, {"description": "harmless"})

    # The file still signs during the overlap.
    db.call("rotate_secret", with_secret.id)
    with refused("permission_denied"):
        admin.call("update_endpoint", with_secret.id, elsewhere)

    assert db.call("update_endpoint", with_auth.id, elsewhere)
    assert deliver(db, receiver).path == "/elsewhere"
