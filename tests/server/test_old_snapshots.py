"""An old snapshot keeps every deleted row, and work costs no more for them."""

from datetime import timedelta

import pytest

from tests.sending.support import now, wait_fanned_out

EVENTS, DEAD = 60, 6000
SEND = "SELECT count(hookline.send('acme', 'a.b', '{{}}', {})) FROM generate_series(1, %s::int) n"


@pytest.fixture(autouse=True)
def old_snapshot(db):
    with db.connect() as dump:
        dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield


def blocks_once(db, table, condition):
    """A worker reports all its counts together."""
    return db.wait(
        f"""SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read
            FROM pg_statio_user_tables JOIN pg_stat_user_tables USING (relid)
            WHERE relid = 'hookline_internal.{table}'::regclass AND {condition}""",
        timeout=60,
    )


def blocks_once_delivered(db, events):
    """The queue's own counts cannot tell, as an event that leads its key may never enter it."""
    recorded = "SELECT n_tup_ins FROM pg_stat_user_tables WHERE relid = 'hookline_internal.history_1'::regclass"
    return blocks_once(db, "queue", f"n_tup_del = n_tup_ins AND ({recorded}) = {events}")


@pytest.mark.parametrize("batch", [None, {"max_size": 2, "max_wait": "0s"}], ids=["alone", "batches"])
def test_an_ordering_key(db, receiver, batch):
    endpoint = db.create_endpoint(receiver.url(), batch=batch)
    send = SEND.format("ordering_key => 'key'")
    db.execute(send, [EVENTS])
    early = blocks_once_delivered(db, EVENTS)

    db.call("pause_endpoint", endpoint.id)
    db.execute(send, [DEAD])
    wait_fanned_out(db, timeout=60)
    with db.connect() as operator:
        operator.execute("DELETE FROM hookline_internal.queue")
    db.call("enable_endpoint", endpoint.id)
    db.execute(send, [4])
    before = blocks_once_delivered(db, EVENTS + 4)
    db.execute(send, [EVENTS])

    assert blocks_once_delivered(db, 2 * EVENTS + 4) - before < 2 * early


def test_a_burst_of_ordering_keys(db, receiver):
    endpoint = db.create_endpoint(receiver.url())
    db.call("pause_endpoint", endpoint.id)
    # Out of the index's order, so that each entry takes a block.
    db.execute(SEND.format("ordering_key => md5(n::text)"), [2 * DEAD])
    wait_fanned_out(db, timeout=60)
    with db.connect() as operator:
        operator.execute("DELETE FROM hookline_internal.queue")
    db.call("enable_endpoint", endpoint.id)
    db.execute(SEND.format("ordering_key => 'first'"), [1])
    before = blocks_once_delivered(db, 1)

    db.execute(SEND.format("ordering_key => 'key-' || n"), [EVENTS])

    assert blocks_once_delivered(db, 1 + EVENTS) - before < DEAD


def test_scheduled_messages(db):
    one_by_one = SEND.format("deliver_at => clock_timestamp() + interval '0.3 s' + n * interval '10 ms'")
    db.execute(SEND.format("deliver_at => clock_timestamp() + interval '0.3 s'"), [DEAD])
    before = blocks_once(db, "scheduled", f"n_tup_del = {DEAD}")
    db.execute(one_by_one, [EVENTS])

    assert (blocks_once(db, "scheduled", f"n_tup_del = {DEAD + EVENTS}") - before) / EVENTS < 25


def test_what_comes_before_the_place_reached_is_still_found(db, receiver):
    db.create_endpoint(receiver.url())
    late = db.session()
    with late.connection.transaction():
        held_back = [late.send(ordering_key="key"), late.send(deliver_at=now(db) + timedelta(seconds=0.2))]
        db.send(deliver_at=now(db) + timedelta(hours=1))
        db.wait_status(db.send(ordering_key="key"))
        db.wait_status(db.send(deliver_at=now(db) + timedelta(seconds=0.3)))
    for message in held_back:
        db.wait_status(message)
