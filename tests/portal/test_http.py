"""The portal's files, cross-origin rules and answers to malformed requests."""

import pytest

from tests.harness import ROOT
from tests.harness.errors import refused
from tests.harness.portal import Portal, sql_door

LISTED = "https://app.example.com"


@pytest.mark.parametrize(
    ("path", "file", "content_type"),
    [("/portal.js?v=2", "dist/portal.js", "text/javascript"), ("/", "page/index.html", "text/html")],
)
def test_a_file_needs_no_token_and_is_sent_once(door, path, file, content_type):
    first = door("GET", path, {}, None)
    again = door("GET", path, {"If-None-Match": first.headers["etag"]}, None)

    assert (first.status, first.body) == (200, (ROOT / "portal" / file).read_bytes())
    assert first.headers["content-type"] == f"{content_type}; charset=utf-8"
    assert first.headers["content-security-policy"].startswith("default-src 'none'")
    assert (again.status, again.body) == (304, b"")


def test_the_page_is_found_without_its_slash(shared, listener):
    response = listener.request("GET", "/portal")

    assert (response.status, response.headers["location"]) == (308, "portal/")


def test_only_listed_origins_are_allowed(shared, door, tenant):
    authorization = {"authorization": f"Bearer {shared.call('portal_token', tenant)}"}

    def allowed(origin):
        preflight = door("OPTIONS", "/api/endpoints", {"Origin": origin}, None)
        answers = [door("GET", "/api/endpoints", {"Origin": origin, **more}, None) for more in (authorization, {})]
        assert {answer.headers["vary"] for answer in [preflight, *answers]} == {"origin"}
        return preflight.status, {answer.headers.get("access-control-allow-origin") for answer in [preflight, *answers]}

    assert allowed(LISTED) == (403, {None})

    shared.configure(portal_cors_origins="HTTPS://App.Example.com:443/, http://localhost:3000")

    for origin in (LISTED, "http://localhost:3000"):
        assert allowed(origin) == (204, {origin})
    for origin in ("http://app.example.com", f"{LISTED}:8443", f"{LISTED}.example.net", "http://localhost", "null"):
        assert allowed(origin) == (403, {None})
    policy = door("GET", "/", {}, None).headers["content-security-policy"]
    assert policy.endswith(f"frame-ancestors 'self' {LISTED} http://localhost:3000")


@pytest.mark.parametrize("origin", ["*", "https://*.example.com", "app.example.com", f"{LISTED}/a", f"{LISTED};x"])
def test_a_listed_origin_is_one_origin(shared, origin):
    with refused("invalid_option", "not an origin"):
        shared.configure(portal_cors_origins=origin)


MALFORMED = [
    ("GET", "nothing", None, 404, "not_found"),
    ("GET", "endpoints/a/secret/more", None, 404, "not_found"),
    ("GET", "endpoints/%00'%22%ff", None, 404, "not_found"),
    ("PUT", "endpoints", None, 405, "method_not_allowed"),
    *[("GET", f"deliveries?limit={limit}", None, 400, "invalid_option") for limit in (0, 101, -1, 1.5, "many")],
    ("GET", "deliveries?status=lost", None, 400, "invalid_option"),
    ("GET", "deliveries?tenant_id=other", None, 400, "invalid_option"),
    ("GET", "deliveries?event_type=%00", None, 400, "invalid_option"),
    ("GET", "deliveries?cursor=" + "c" * 301, None, 400, "invalid_option"),
    ("GET", "endpoints?cursor=nonsense", None, 400, "invalid_option"),
    *[("GET", f"stats?since={since}", None, 400, "invalid_option") for since in ("soon", "infinity", "-infinity")],
    ("GET", "stats?bucket=1s", None, 400, "invalid_option"),
    ("POST", "endpoints", None, 400, "invalid_url"),
    *[("POST", "endpoints", body, 400, "invalid_json") for body in ('{"private', '"private"', "[]", "[" * 60_000)],
    ("POST", "endpoints", {"url": "https://hooks.test/", "description": "\0"}, 400, "invalid_option"),
    ("POST", "endpoints", {"description": "d" * 2**16}, 413, "body_too_large"),
]


def test_a_malformed_request_gets_a_coded_error(shared, door, tenant):
    portal = Portal(door, shared.call("portal_token", tenant))

    for method, path, body, status, error in MALFORMED:
        response = portal.request(method, path, body)

        assert (response.status, response.json["error"]) == (status, error), (method, path, response)
        assert response.json["message"]
        assert b"private" not in response.body


def test_a_refusal_leaves_the_applications_transaction_as_it_was(shared, application, receiver, tenant):
    portal = Portal(sql_door(application), shared.call("portal_token", tenant))

    with application.connection.transaction(force_rollback=True):
        portal.post("endpoints", url=receiver.url())
        assert portal.refusal("POST", "endpoints", {"url": "nowhere"}) == (400, "invalid_url")
        assert len(portal.get("endpoints")["data"]) == 1
        assert application.value("SELECT current_user") == application.user

    assert portal.get("endpoints")["data"] == []


def test_ordinary_variations_of_a_request_are_the_same(shared, application, tenant):
    token, door = shared.call("portal_token", tenant), sql_door(application)

    for method, path, headers in [
        ("get", "api/session", {"AUTHORIZATION": f"bearer  {token}\n"}),
        ("GET", "/portal/api/session/?", {"authorization": [f"Bearer {token}"]}),
    ]:
        assert door(method, path, headers, "").json["tenant_id"] == tenant


def test_the_listener_answers_while_a_row_is_locked(shared, portal, receiver, tenant):
    endpoint = shared.create_endpoint(receiver.url(), tenant).id
    operator = shared.session()

    with operator.connection.transaction():
        operator.call("update_endpoint", endpoint, {"description": "the operator's"})
        assert portal.refusal("POST", f"endpoints/{endpoint}/disable") == (500, "storage_unavailable")
        assert portal.get(f"endpoints/{endpoint}")["status"] == "enabled"

    assert portal.post(f"endpoints/{endpoint}/disable")["description"] == "the operator's"


def test_another_database_encoding_serves_what_it_can_hold(cluster, receiver):
    db = cluster.create_database(options="ENCODING 'LATIN1' TEMPLATE template0")
    portal = Portal(sql_door(db), db.call("portal_token", "café"))
    body = '{"url": "%s", "description": "%s"}'

    assert portal.expect("POST", "endpoints", body % (receiver.url(), "thé"))["description"] == "thé"
    assert portal.refusal("POST", "endpoints", body % (receiver.url(), "\\u2603")) == (400, "invalid_option")
    assert portal.refusal("GET", "endpoints?%E2%98%83=1") == (400, "invalid_option")
    assert portal.door("GET", "/portal.js", {}, None).status == 200
    cluster.drop_database(db.name)


def test_the_listeners_own_errors_have_the_portals_form(shared, listener, tenant):
    shared.configure(portal_cors_origins=LISTED)
    headers = {"Origin": LISTED, "Authorization": f"Bearer {shared.call('portal_token', tenant)}"}
    locker = shared.session()

    with locker.connection.transaction():
        locker.execute("LOCK hookline_internal.portal_keys")
        response = listener.request("GET", "/portal/api/session", None, headers)

    assert (response.status, set(response.json)) == (500, {"error", "message"})
    assert response.headers["access-control-allow-origin"] == LISTED
