"""Nothing is lost, repeated or reordered while an operator changes things under load."""

import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness import Reply
from tests.sending.support import fixed

KEYS = ["a", "b", "c", None]


def operate(db, endpoints, chance):
    """One change, in a transaction that may be slow and may roll back."""
    endpoint = chance.choice(endpoints)
    pending = db.column("SELECT id FROM hookline.deliveries WHERE status IN ('pending', 'delivering') LIMIT 50")
    limits = {"max_in_flight": chance.randint(1, 8), "rate_limit": chance.choice([None, {"per_second": 500}])}
    calls = [
        ("pause_endpoint", endpoint),
        *[("enable_endpoint", endpoint)] * 3,
        ("update_endpoint", endpoint, limits),
        ("rotate_secret", endpoint),
        ("configure", "timeout", f"{chance.randint(20, 30)}s"),
        *[("cancel_delivery", delivery) for delivery in chance.sample(pending, min(3, len(pending)))],
    ]
    with db.connection.transaction(force_rollback=chance.random() < 0.3):
        db.call(*chance.choice(calls))
        db.execute("SELECT pg_sleep(%s)", [chance.choice([0, 0, 0.03])])


def test_changes_under_load(db, receiver, tenants_of_worker):
    chance, replies = random.Random(1), random.Random(2)
    receiver.script("*", lambda _: Reply(replies.choice([200, 200, 200, 500]), delay=replies.choice([0, 0, 0.01])))
    db.configure(circuit_failures=3, circuit_open="20ms", circuit_max_open="50ms")
    tenants = tenants_of_worker(0) + tenants_of_worker(1)
    endpoints = [
        db.create_endpoint(receiver.url(f"/{id}"), tenant, id=id, retry_policy=fixed("5ms")).id
        for id, tenant in zip("wxyz", tenants * 2, strict=True)
    ]

    def send(session, tenant, key):
        for batch in range(25):
            with session.connection.transaction():
                for n in range(batch * 4, batch * 4 + 4):
                    session.send({"key": key, "n": n}, tenant=tenant, ordering_key=key)
                session.execute("SELECT pg_sleep(0.01 * %s)", [batch % 10])

    with ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(send, db.session(), tenant, key) for tenant in tenants for key in KEYS]
        while not all(sender.done() for sender in senders):
            operate(db, endpoints, chance)
    for sender in senders:
        sender.result()
    for endpoint in endpoints:
        db.call("enable_endpoint", endpoint)
    db.wait_drained()

    deliveries = db.deliveries()
    assert len({(row.endpoint_id, row.message_id) for row in deliveries}) == len(deliveries) == 4 * 4 * 100
    accepted = Counter((request.path[1:], request.id) for request in receiver.requests() if request.status == 200)
    assert set(accepted.values()) == {1}
    for row in deliveries:
        assert row.status == "cancelled" or (row.status == "succeeded" and accepted[row.endpoint_id, row.message_id])
    for endpoint, key in itertools.product(endpoints, filter(None, KEYS)):
        arrived = [request.data["n"] for request in receiver.requests(f"/{endpoint}") if request.data["key"] == key]
        assert arrived == sorted(arrived)
