"""Custom headers, and the credentials that are sent as they are."""

import base64

import pytest

from tests.sending.support import NO_RETRY, deliver, endpoint_row, first_attempt


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"type": "bearer", "token": "t0ken"}, "authorization", "Bearer t0ken"),
        ({"type": "bearer", "token": "Bearer t0ken\n"}, "authorization", "Bearer t0ken"),
        ({"type": "basic", "username": "zoë", "password": "pa:ss wörd"}, "authorization", basic("zoë:pa:ss wörd")),
        ({"type": "basic", "username": "sk_key", "password": ""}, "authorization", basic("sk_key:")),
        ({"type": "header", "name": "X-Api-Key", "value": "k3y"}, "x-api-key", "k3y"),
        ({"type": "header", "name": "Authorization", "value": "Token k3y"}, "authorization", "Token k3y"),
    ],
)
def test_credentials_go_to_their_endpoint_alone(db, receiver, auth, header, value):
    endpoint = db.create_endpoint(receiver.url(), auth=auth)
    db.create_endpoint(receiver.url(), "other")
    request = deliver(db, receiver)
    assert request.headers[header] == value
    assert request.verifies(endpoint.secret)
    assert header not in deliver(db, receiver, tenant="other").headers

    db.call("update_endpoint", endpoint.id, {"auth": None})
    assert header not in deliver(db, receiver).headers


def test_custom_headers_are_sent(db, receiver):
    db.create_endpoint(receiver.url(), headers={"X-Account": "acct 42", "x-long": "v" * 4096, "X-Shard": 7})
    headers = deliver(db, receiver).headers
    assert (headers["x-account"], headers["x-long"], headers["x-shard"]) == ("acct 42", "v" * 4096, "7")


def test_auth_replaces_a_custom_header_of_the_same_name(db, receiver):
    auth = {"type": "header", "name": "X-Api-Key", "value": "from auth"}
    db.create_endpoint(receiver.url(), auth=auth, headers={"x-api-key": "from headers"})
    assert deliver(db, receiver).headers["x-api-key"] == "from auth"


def test_no_view_or_log_shows_a_credential(db, receiver, ca):
    mark = db.cluster.log_mark()
    tls = ca.client_identity()
    endpoint = db.create_endpoint(
        receiver.script("/", 401),
        auth={"type": "bearer", "token": "first-token"},
        headers={"X-Api-Key": "header-value"},
        tls=tls,
        retry_policy=NO_RETRY,
    )
    db.call("update_endpoint", endpoint.id, {"auth": {"type": "bearer", "token": "second-token"}})
    rotated = db.call("rotate_secret", endpoint.id)
    assert first_attempt(db).status_code == 401

    row = endpoint_row(db, endpoint.id)
    assert (row.auth_type, [name.lower() for name in row.header_names], row.has_tls) == ("bearer", ["x-api-key"], True)
    reader = db.as_new_role("hookline_reader")
    views = reader.column("SELECT viewname FROM pg_views WHERE schemaname = 'hookline'")
    shown = str([reader.rows(f"SELECT * FROM hookline.{view}") for view in views]) + db.cluster.log(mark)
    assert endpoint.id in shown
    key_line = tls["client_key"].splitlines()[1]
    hidden = ["first-token", "second-token", "header-value", endpoint.secret[6:], rotated[6:], key_line]
    assert [text for text in hidden if text in shown] == []
