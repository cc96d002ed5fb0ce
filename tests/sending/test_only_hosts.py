"""hookline.only_hosts and only_ports: the lists outside which nothing is contacted."""

from tests.harness import Reply
from tests.harness.errors import refused
from tests.sending.support import NO_RETRY, deliver, first_attempt

ONLY_HOSTS = {"hookline.only_hosts": "Hooks.test, *.partner.test"}
INSIDE = ["hooks.test", "HOOKS.test", "eu.partner.test", "a.b.partner.test"]
OUTSIDE = ["other.test", "sub.hooks.test", "xhooks.test", "notpartner.test", "hooks.test.other.test", "127.0.0.1"]


def test_endpoints_elsewhere_are_refused_when_saved(db, receiver):
    with db.cluster.reloaded(ONLY_HOSTS):
        for host in INSIDE:
            endpoint = db.create_endpoint(receiver.url("/", host), host)
            deliver(db, receiver, tenant=host)
        for host in OUTSIDE:
            with refused("invalid_url", "only_hosts"):
                db.create_endpoint(receiver.url("/", host))
            with refused("invalid_url", "only_hosts"):
                db.call("update_endpoint", endpoint.id, {"url": receiver.url("/", host)})


def test_older_endpoints_elsewhere_are_no_longer_contacted(db, receiver):
    endpoints = [db.create_endpoint(receiver.url("/", host), retry_policy=NO_RETRY) for host in OUTSIDE]
    db.wait_status(db.send())
    db.cluster.resolver.reset()
    with db.cluster.reloaded(ONLY_HOSTS | {"hookline.allow_hosts": "other.test"}):
        attempts = db.wait_attempts(len(OUTSIDE), db.send())
        assert {(attempt.error_kind, "only_hosts" in attempt.error) for attempt in attempts} == {("blocked", True)}
        assert db.call("verify_endpoint", endpoints[0].id).verified is False
    assert receiver.count() == len(OUTSIDE)
    assert db.cluster.resolver.lookups() == []
    db.wait_status(db.send())


def test_the_list_covers_token_urls(db, receiver):
    receiver.script("/token", Reply(body='{"access_token": "issued"}'))
    auth = {"type": "oauth2", "token_url": receiver.url("/token", "other.test"), "client_id": "a", "client_secret": "b"}
    db.create_endpoint(receiver.url("/", "hooks.test"), auth=auth, retry_policy=NO_RETRY)
    with db.cluster.reloaded(ONLY_HOSTS):
        assert first_attempt(db).error_kind == "blocked"
    assert receiver.connections == 0


def test_a_listed_host_must_still_pass_the_address_check(db, receiver):
    db.create_endpoint(receiver.url("/", "hooks.test"), retry_policy=NO_RETRY)
    with db.cluster.reloaded(ONLY_HOSTS | {"hookline.allow_private_networks": False}):
        assert first_attempt(db).error_kind == "blocked"
    assert receiver.connections == 0


def test_only_ports(db, make_receiver):
    inside, outside = make_receiver(), make_receiver()
    db.create_endpoint(inside.url(), "inside")
    db.create_endpoint(outside.url(), "outside", retry_policy=NO_RETRY)
    with db.cluster.reloaded({"hookline.only_ports": f"443, {inside.port}"}):
        deliver(db, inside, tenant="inside")
        failed = first_attempt(db, tenant="outside")
        assert (failed.error_kind, outside.connections) == ("blocked", 0)
        assert "only_ports" in failed.error

        # A URL without a port is judged by its scheme's. Nothing is sent to this tenant.
        db.create_endpoint("https://hooks.test/", "unused")
        for url in [outside.url(), "http://hooks.test/"]:
            with refused("invalid_url", "only_ports"):
                db.create_endpoint(url, "unused")
