"""A step of the server's clock stops nothing, skips nothing and disables nothing."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.conftest import fresh_database, loopback_cluster
from tests.harness import Hang, Reply, holds_for, wait_for
from tests.harness.clock import Clock
from tests.harness.listener import SECRET, Listener, signed_headers
from tests.harness.portal import Portal, sql_door
from tests.sending.support import NO_RETRY, RETRY_LATE, endpoint_row, explain, first_attempt, fixed, now, wait_endpoint


@pytest.fixture(scope="module")
def stepped(install, ca):
    with loopback_cluster(install, ca) as cluster:
        yield cluster, Clock(cluster)


@pytest.fixture
def clock(stepped):
    return stepped[1]


@pytest.fixture
def db(stepped):
    cluster, clock = stepped
    # Postgres's own timers do not survive all these steps, so each test has a new start.
    cluster.stop()
    clock.reset()
    with fresh_database(cluster) as database:
        database.wait_workers()
        yield database


@contextlib.contextmanager
def without_workers(db):
    with db.cluster.reloaded({"hookline.enabled": False}):
        wait_for(lambda: not db.worker_pids(), "the worker to leave")
        yield


@pytest.fixture(params=["running", "stopped"])
def step(request, db, clock):
    """A worker sees one kind of step happen. The other is like a start or a failover with another time."""

    def step(**amount):
        before = now(db)
        with contextlib.nullcontext() if request.param == "running" else without_workers(db):
            clock.step(**amount)
        assert abs(now(db) - before - timedelta(**amount)) < timedelta(minutes=1)

    return step


def receive(db, source):
    return db.call("receive", source, signed_headers(b"{}"), b"{}").event_id


def test_every_kind_of_wait_ends_in_time_after_a_step_back(db, step, receiver):
    db.configure(circuit_failures=2, circuit_open="2s")
    db.create_endpoint(receiver.url("/plain"))
    db.create_endpoint(receiver.script("/retry", 500, 200), "retry", retry_policy=fixed("2s"))
    db.create_endpoint(receiver.script("/circuit", 500, 500, 200), "circuit", retry_policy=fixed("10ms"))
    db.create_endpoint(receiver.url("/rate"), "rate", rate_limit={"per_second": 1})
    db.create_endpoint(receiver.url("/batch"), "batch", batch={"max_size": 10, "max_wait": "2s"})
    paused = db.create_endpoint(receiver.url("/paused"), "paused")
    db.call("pause_endpoint", paused.id)
    ordered = [db.send(tenant="retry", ordering_key="key") for _ in range(2)]
    waiting = [*ordered, *db.send_many(3, "rate"), *(db.send(tenant=name) for name in ["circuit", "batch", "paused"])]
    db.wait_attempts(1, ordered[0])
    db.wait("SELECT circuit_state <> 'closed' FROM hookline.endpoints WHERE tenant_id = 'circuit'")

    step(hours=-1)

    db.call("enable_endpoint", paused.id)
    ordered.append(db.send(tenant="retry", ordering_key="key"))
    for message in [db.send(), *waiting, *ordered]:
        db.wait_status(message)
    assert list(dict.fromkeys(receiver.ids("/retry"))) == ordered
    assert [name for name, check in db.health().items() if not check.ok] == []
    sent = db.send()
    db.wait_status(sent)
    assert abs(now(db).timestamp() - int(receiver.requests("/plain")[-1].headers["webhook-timestamp"])) < 60


def test_a_retry_keeps_its_delay_after_a_step_back(db, step, receiver):
    db.create_endpoint(receiver.script("/", 500), retry_policy=fixed("10min"))
    first_attempt(db)

    step(hours=-1)

    db.wait("SELECT next_attempt_at < now() + '15 min' FROM hookline.deliveries")
    assert db.value("SELECT next_attempt_at > now() + '5 min' FROM hookline.deliveries")
    assert receiver.count() == 1


def test_a_locked_delivery_holds_up_no_other_tenants_wait(db, clock, receiver):
    for tenant in ["a", "b"]:
        db.create_endpoint(receiver.script(f"/{tenant}", 500), tenant, retry_policy=fixed("10min"))
        first_attempt(db, tenant=tenant)
    is_corrected = "SELECT next_attempt_at < now() + '15 min' FROM hookline.deliveries WHERE tenant_id = %s"
    with db.connect(autocommit=False) as admin:
        admin.execute("SELECT FROM hookline_internal.queue WHERE tenant_id = 'a' FOR UPDATE")
        clock.step(hours=-1)
        db.wait(is_corrected, ["b"])
    db.wait(is_corrected, ["a"])


def test_the_inbox_goes_on_after_a_step_back(db, step):
    db.execute("""
        CREATE SEQUENCE tries;
        CREATE FUNCTION handle(e hookline.inbox_event) RETURNS void LANGUAGE sql
        AS $$ SELECT 1 / (nextval('public.tries') - 1) $$""")
    db.call("create_source", "hub", "github", [SECRET], {"retry_policy": fixed("2s")})
    db.call("create_handler", "hub", "handle")
    db.call("create_source", "app", "github", [SECRET], {"pull": True})
    receive(db, "hub")
    db.wait("SELECT last_error FROM hookline.inbox_events")
    pulled = {receive(db, "app") for _ in range(2)}
    db.call("claim_inbox", "app", 1, "2s")

    with Listener(db).running() as listener:
        step(hours=-1)
        listener.wait_ready()
        assert listener.post("hub").status == 200

    db.wait("SELECT count(*) = 2 FROM hookline.inbox_events WHERE status = 'processed'")
    claimed = set()
    claim = "SELECT id FROM hookline.claim_inbox('app')"
    wait_for(lambda: claimed.update(db.column(claim)) or claimed == pulled, "both events to be claimed")


def test_process_goes_on_after_a_step_back(make_cluster, receiver):
    cluster = make_cluster({"shared_preload_libraries": None}, start=False)
    clock = Clock(cluster)
    db = cluster.start().create_database()
    db.create_endpoint(receiver.script("/", 500, 200), retry_policy=fixed("1s"))
    ordered = [db.send(ordering_key="key")]
    db.call("process")

    clock.step(hours=-1)

    ordered.append(db.send(ordering_key="key"))
    wait_for(lambda: db.call("process") and receiver.count() == 3, "the retry and its successor")
    assert receiver.ids() == ordered[:1] + ordered


@pytest.mark.parametrize("seconds", [-3, -3600, 3600])
def test_an_endpoint_gets_just_what_was_sent_while_it_was_there(db, clock, receiver, seconds):
    def send():
        clock.step(seconds=seconds)
        message = db.send()
        clock.step(seconds=seconds)
        return message

    with without_workers(db):
        too_early = send()
        endpoint = db.create_endpoint(receiver.url())
        wanted = [send()]
        db.call("disable_endpoint", endpoint.id)
        while_disabled = send()
        db.call("enable_endpoint", endpoint.id)
        wanted += [send(), db.send(deliver_at=now(db) + timedelta(milliseconds=200))]
        assert [explain(db, message)[endpoint.id].state for message in wanted[:2]] == ["no_worker"] * 2

    for message in wanted:
        db.wait_status(message)
    assert sorted(receiver.ids()) == sorted(wanted)
    assert "before the endpoint was created" in explain(db, too_early)[endpoint.id].reason
    assert "was disabled" in explain(db, while_disabled)[endpoint.id].reason


def test_a_replay_after_a_step_back_is_whole_in_order_and_the_latest_delivery(db, clock, receiver):
    endpoint = db.create_endpoint(receiver.script("/", 500, 500, 200), retry_policy=NO_RETRY)
    messages = []
    for _ in range(2):
        messages.append(db.send(ordering_key="key"))
        db.wait_status(messages[-1], "dead")
        clock.step(hours=-1)

    assert db.session().call("replay", endpoint.id, now(db) - timedelta(days=1)) == 2

    db.wait_drained()
    assert receiver.ids() == messages * 2
    assert [explain(db, message)[endpoint.id].state for message in messages] == ["succeeded"] * 2


def test_a_step_forward_disables_no_endpoint(db, step, receiver):
    endpoint = db.create_endpoint(receiver.script("/", 500), retry_policy=NO_RETRY)
    first_attempt(db)

    step(days=6)

    db.wait("SELECT bool_and(started_at > now() - interval '1 h') FROM hookline.workers")
    for _ in range(2):
        first_attempt(db)
    row = wait_endpoint(db, endpoint.id, "consecutive_failures = 3")
    assert now(db) - row.failing_since < timedelta(hours=1)
    holds_for(lambda: endpoint_row(db, endpoint.id).status == "enabled", seconds=0.2)


def test_a_step_forward_during_a_request_is_no_part_of_any_period(db, clock, receiver):
    db.configure(auto_disable_after="1h")
    hang = Hang(Reply(500))
    endpoint = db.create_endpoint(receiver.script("/", 500, hang, 500), retry_policy=RETRY_LATE)
    first_attempt(db)
    message = db.send()
    receiver.wait(2)

    clock.step(hours=2)
    hang.release()

    assert db.wait_attempts(1, message)[0].duration < timedelta(minutes=1)
    db.wait("SELECT bool_and(started_at > now() - interval '1 h') FROM hookline.workers")
    first_attempt(db)
    holds_for(lambda: endpoint_row(db, endpoint.id).status == "enabled", seconds=0.2)


def test_a_step_back_locks_nobody_out_of_the_portal(db, clock):
    portal = Portal(sql_door(db), db.call("portal_token", "acme"))
    portal.post("endpoints", url="https://hooks.test/1")
    clock.step(hours=-1)
    portal.post("endpoints", url="https://hooks.test/2")


def test_rejections_are_logged_again_after_a_step_back(db, clock):
    db.call("create_source", "hub", "github", [SECRET])
    reject = "SELECT hookline.receive('hub', '{}', '{}'::bytea) FROM generate_series(1, %s::int)"
    db.execute(reject, [70])
    logged = db.value("SELECT count(*) FROM hookline.inbox_rejections")
    assert logged < 70
    clock.step(hours=-1)
    db.execute(reject, [1])
    assert db.value("SELECT count(*) FROM hookline.inbox_rejections") == logged + 1


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_revocation_ends_just_the_tokens_made_before_it(db, clock, hours):
    before = db.call("portal_token", "acme", ttl="1 day")
    clock.step(hours=hours)
    db.call("revoke_portal_tokens", "acme")
    clock.step(hours=-1)
    after = db.call("portal_token", "acme")
    assert [Portal(sql_door(db), token).request("GET", "session").status for token in (before, after)] == [401, 200]


def test_a_claim_waits_no_longer_for_a_step_back(db, clock):
    db.call("create_source", "app", "github", [SECRET], {"pull": True})
    claim = "SELECT * FROM hookline.claim_inbox('app', wait => '1s')"
    with ThreadPoolExecutor(1) as pool:
        claimed = pool.submit(db.session().rows, claim)
        wait_for(lambda: claimed.done() or db.rows("SELECT FROM pg_stat_activity WHERE query = %s", [claim]))
        clock.step(minutes=-1)
        assert claimed.result(timeout=20) == []


def test_ids_that_follow_one_from_the_future_do_not_collide(manual_db):
    query = """SELECT count(DISTINCT id), bool_and(id COLLATE "C" > %(earlier)s)
               FROM (SELECT hookline_internal.new_id_after('dlv', %(earlier)s)
                     FROM generate_series(1, 300000)) made (id)"""
    assert manual_db.row(query, {"earlier": "dlv_1" + "0" * 25}) == (300_000, True)
