"""Steps that several of these tests take."""

from tests.harness import Reply, wait_for

NO_RETRY = {"kind": "schedule", "delays": []}
RETRY_LATE = {"kind": "fixed", "delay": "1h"}


def echo(request):
    """Passes a verification."""
    return Reply(200, request.body)


def verification_of(portal, endpoint_id):
    """Waits until it has ended, and returns the endpoint."""

    def ended():
        endpoint = portal.get(f"endpoints/{endpoint_id}")
        return endpoint["verification"]["status"] != "pending" and endpoint

    return wait_for(ended, "the verification to end")
