"""An endpoint's private CA and client certificate."""

import pytest

from tests.harness import Authority
from tests.harness.errors import refused
from tests.sending.support import NO_RETRY, deliver, first_attempt


@pytest.fixture(scope="module")
def private_ca():
    """No cluster trusts this one."""
    return Authority()


def common_name(request):
    return dict(field for part in request.client_certificate["subject"] for field in part)["commonName"]


def test_a_private_ca_is_trusted_for_its_endpoint_alone(db, make_receiver, private_ca, tenants_of_worker):
    receiver = make_receiver(private_ca.server_context())
    trusting, neighbour = tenants_of_worker(0, 2)
    endpoint = db.create_endpoint(receiver.url(), trusting, tls={"ca_cert": private_ca.pem}, retry_policy=NO_RETRY)
    db.create_endpoint(receiver.url(), neighbour, retry_policy=NO_RETRY)
    deliver(db, receiver, tenant=trusting)
    # The worker now has an open connection to this very host.
    assert first_attempt(db, tenant=neighbour).error_kind == "tls"

    db.call("update_endpoint", endpoint.id, {"tls": None})
    assert first_attempt(db, tenant=trusting).error_kind == "tls"
    assert receiver.count() == 1


def test_ca_cert_may_be_a_bundle(db, make_receiver, private_ca):
    receiver = make_receiver(private_ca.server_context())
    db.create_endpoint(receiver.url(), tls={"ca_cert": Authority().pem + private_ca.pem})
    deliver(db, receiver)


def test_a_private_ca_does_not_excuse_a_wrong_name_or_an_expired_certificate(db, make_receiver, private_ca):
    for tenant, context in [
        ("misnamed", private_ca.server_context("other.test")),
        ("expired", private_ca.server_context(expired=True)),
    ]:
        receiver = make_receiver(context)
        db.create_endpoint(receiver.url(), tenant, tls={"ca_cert": private_ca.pem}, retry_policy=NO_RETRY)
        assert first_attempt(db, tenant=tenant).error_kind == "tls"
        assert receiver.count() == 0


def test_each_endpoint_shows_its_own_client_certificate(db, make_receiver, ca, private_ca, tenants_of_worker):
    receiver = make_receiver(ca.server_context(clients=private_ca))
    first, second, anonymous, stranger = tenants_of_worker(0, 4)
    for tenant in [first, second]:
        db.create_endpoint(receiver.url(), tenant, tls=private_ca.client_identity(f"{tenant}.test"))
    db.create_endpoint(receiver.url(), anonymous, retry_policy=NO_RETRY)
    db.create_endpoint(receiver.url(), stranger, tls=ca.client_identity(), retry_policy=NO_RETRY)

    for tenant in [first, second, first]:
        assert common_name(deliver(db, receiver, tenant=tenant)) == f"{tenant}.test"
    for tenant in [anonymous, stranger]:
        # TLS 1.3 refuses a client after the handshake, so this may look like a closed connection.
        assert first_attempt(db, tenant=tenant).error_kind in ("tls", "connect")
    assert receiver.count() == 3


def test_a_replaced_client_certificate_is_used_at_once(db, make_receiver, private_ca):
    receiver = make_receiver(private_ca.server_context(clients=private_ca))
    trust = {"ca_cert": private_ca.pem}
    endpoint = db.create_endpoint(receiver.url(), tls=trust | private_ca.client_identity("old.test"))
    assert common_name(deliver(db, receiver)) == "old.test"
    db.call("update_endpoint", endpoint.id, {"tls": trust | private_ca.client_identity("new.test")})
    assert common_name(deliver(db, receiver)) == "new.test"


def test_unusable_pem_is_refused_when_saved(db, tls_receiver, ca):
    identity, other = ca.client_identity(), ca.client_identity()
    for tls, path in [
        ({"ca_cert": "not PEM"}, "tls.ca_cert"),
        ({"ca_cert": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"}, "tls.ca_cert"),
        ({"client_cert": identity["client_cert"]}, "client_key"),
        (identity | {"client_cert": "not PEM"}, "tls.client_cert"),
        (identity | {"client_key": identity["client_cert"]}, "tls.client_key"),
        (identity | {"client_key": other["client_key"]}, "tls.client_key"),
    ]:
        with refused("invalid_option", path):
            db.create_endpoint(tls_receiver.url(), tls=tls)
