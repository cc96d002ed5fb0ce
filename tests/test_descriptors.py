"""A worker lives within its descriptor limit, and blames no endpoint for it."""

from tests.harness import Reply

HOSTS = 5000


def test_thousands_of_hosts_give_no_false_failure(make_cluster, make_receiver):
    receiver = make_receiver(all_loopback=True)
    receiver.script("/", Reply(delay=0.2))
    cluster = make_cluster({"hookline.concurrency": 4096}, rlimits={"nofile": 1024})
    db = cluster.create_database()
    # Half are names, as a look-up needs descriptors too.
    hosts = [f"host{n}.test" if n % 2 else f"127.1.{n // 250}.{n % 250 + 1}" for n in range(HOSTS)]
    db.execute(
        "SELECT hookline.create_endpoint(n / 100, url) FROM unnest(%s::text[]) WITH ORDINALITY urls (url, n)",
        [[receiver.url(host=host) for host in hosts]],
    )
    workers = db.wait_workers()

    db.execute("SELECT hookline.send(tenant_id, 'order.paid', '{}') FROM hookline.tenants")

    db.wait("SELECT count(*) >= %s FROM hookline.attempts", [HOSTS], timeout=90)
    assert db.rows("SELECT status_code, error, count(*) FROM hookline.attempts GROUP BY 1, 2") == [(200, None, HOSTS)]
    assert len({request.headers["host"] for request in receiver.requests()}) == receiver.count() == HOSTS
    assert db.wait_workers() == workers
    assert "file descriptors" not in cluster.log()
