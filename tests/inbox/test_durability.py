"""A 200 means that the event is on disk."""

import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import holds_for, wait_for
from tests.harness.listener import SECRET, Listener
from tests.inbox.support import event, events, receive

# An asynchronous commit stays in memory for so long that an immediate stop loses it.
LAZY = {"synchronous_commit": "off", "wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"}


@pytest.fixture
def lazy(make_cluster):
    db = make_cluster(LAZY).create_database()
    db.call("create_source", "hub", "github", [SECRET])
    db.execute("CHECKPOINT")
    return db


def test_every_200_of_the_listener_survives_immediate_stops(lazy):
    acknowledged, done = [], threading.Event()

    def keep_posting():
        while not done.wait(0.002):
            with contextlib.suppress(OSError, http.client.HTTPException):
                answer = listener.post("hub")
                if answer.status == 200:
                    acknowledged.append(answer.json["id"])

    with Listener(lazy).running() as listener, ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(keep_posting) for _ in range(8)]
        try:
            for _ in range(4):
                goal = len(acknowledged) + 100
                wait_for(lambda goal=goal: len(acknowledged) >= goal, "more events")
                lazy.cluster.restart("immediate")
        finally:
            done.set()
    assert [sender.exception() for sender in senders] == [None] * 8
    assert set(acknowledged) <= {stored.id for stored in events(lazy)}


def test_receive_commits_synchronously_in_an_asynchronous_session(lazy):
    lazy.call("pause")
    event_id = receive(lazy).event_id
    assert lazy.value("SHOW synchronous_commit") == "off"
    lazy.cluster.restart("immediate")
    assert event(lazy, event_id).status == "pending"


def test_the_listener_gives_no_200_while_a_synchronous_standby_is_missing(lazy):
    waiting = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'hookline listener' AND wait_event = 'SyncRep'"

    def is_held():
        answer = pool.submit(listener.post, "hub")
        wait_for(lambda: answer.done() or lazy.column(waiting))
        return None if answer.done() else answer

    with Listener(lazy).running() as listener, ThreadPoolExecutor() as pool:
        lazy.cluster.reload({"synchronous_standby_names": "absent"})
        answer = wait_for(is_held, "a commit that waits for the standby")
        holds_for(lambda: not answer.done(), "the wait", 0.1)
        lazy.execute(f"SELECT pg_terminate_backend(pid) FROM ({waiting}) w")
        assert answer.exception() or answer.result().status == 500
        lazy.cluster.reload({"synchronous_standby_names": None})
        listener.wait_ready()
        assert listener.post("hub").status == 200


def test_a_rolled_back_or_read_only_receive_stores_nothing(inbox):
    with inbox.connection.transaction(force_rollback=True):
        assert receive(inbox, delivery="one").status == 200
    assert receive(inbox, delivery="one").duplicate is False
    inbox.execute("SET default_transaction_read_only = on")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        receive(inbox)
    assert len(events(inbox)) == 1
