"""A worker lives within its descriptor limit, and blames no endpoint for it."""

import pytest

from tests.harness import Reply

HOSTS = 5000


@pytest.mark.parametrize(
    ("concurrency", "host"),
    [
        pytest.param(512, "format('127.1.%%s.%%s', n / 250, n %% 250 + 1)", id="addresses"),
        pytest.param(4096, "format('host%%s.test', n)", id="names-and-more-concurrency-than-descriptors"),
    ],
)
def test_thousands_of_hosts_give_no_false_failure(make_cluster, make_receiver, concurrency, host):
    receiver = make_receiver(all_loopback=True)
    receiver.script("/", Reply(delay=0.2))
    cluster = make_cluster({"hookline.concurrency": concurrency}, rlimits={"nofile": 1024})
    db = cluster.create_database()
    db.execute(
        f"SELECT hookline.create_endpoint(n / 100, format('http://%%s:%%s/', {host}, %s::int))"
        " FROM generate_series(0, %s::bigint - 1) n",
        [receiver.port, HOSTS],
    )
    workers = db.wait_workers()

    db.execute("SELECT hookline.send(tenant_id, 'order.paid', '{}') FROM hookline.tenants")

    db.wait("SELECT count(*) >= %s FROM hookline.attempts", [HOSTS], timeout=90)
    assert db.rows("SELECT status_code, error, count(*) FROM hookline.attempts GROUP BY 1, 2") == [(200, None, HOSTS)]
    assert len({request.headers["host"] for request in receiver.requests()}) == receiver.count() == HOSTS
    assert db.wait_workers() == workers
    assert "file descriptors" not in cluster.log()
