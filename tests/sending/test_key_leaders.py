"""The first event of an idle ordering key goes without a row in the queue, and keeps its key's order all the same."""

import pytest

from tests.harness import Hang, Reply
from tests.sending.support import RETRY_LATE, RETRY_SOON, stays_at, wait_fanned_out

COUNT_ROWS = """
    CREATE TABLE queued (message_id text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO public.queued VALUES (new.message_id); RETURN NULL; END';
    CREATE TRIGGER note AFTER INSERT ON hookline_internal.queue FOR EACH ROW EXECUTE FUNCTION note();
    ALTER TABLE hookline_internal.queue ENABLE ALWAYS TRIGGER note"""


@pytest.fixture(autouse=True)
def _after_a_first_key(db, receiver):
    """A worker's first event with a key goes through the queue."""
    db.create_endpoint(receiver.url("/first"))
    db.wait_status(db.send(ordering_key="first"))
    db.call("delete_tenant", "acme")


def send(db, count=1):
    with db.connection.transaction():
        return [db.send(ordering_key="k") for _ in range(count)]


def test_a_prompt_success_needs_no_row(db, receiver):
    db.execute(COUNT_ROWS)
    db.create_endpoint(receiver.url())

    # On a starved machine an answer is not always prompt.
    for _ in range(20):
        first, second = send(db, 2)
        db.wait_status(second)
        queued = db.column("DELETE FROM queued RETURNING message_id")
        assert receiver.ids("/")[-2:] == [first, second]
        [alone] = send(db)
        db.wait_status(alone)
        if second in queued and not db.column("DELETE FROM queued RETURNING message_id"):
            return
    pytest.fail("each went through the queue")


@pytest.mark.parametrize("beside", [Reply(), Reply(delay=0.2)], ids=["prompt", "slow"])
def test_a_failure_keeps_its_wait_and_its_place(db, receiver, beside):
    db.create_endpoint(receiver.script("/", 500, 200), retry_policy=RETRY_LATE)
    db.create_endpoint(receiver.script("/beside", beside))
    [first] = send(db)
    receiver.wait(1, "/")
    [second] = send(db)
    receiver.wait(2, "/beside")
    [failed] = [attempt for attempt in db.wait_attempts(3) if attempt.error]
    assert receiver.ids("/") == [first]

    db.call("retry_delivery", failed.delivery_id)

    db.wait_drained()
    assert receiver.ids("/") == [first, first, second]


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("call", ["send", "resend", "supersede", "cancel_message", "erase_message"])
def test_whatever_comes_while_it_is_in_flight_waits(db, receiver, call, status):
    hang = Hang(Reply(status, "private"))
    endpoint = db.create_endpoint(receiver.script("/", 200, hang, 200), retry_policy=RETRY_SOON).id
    [earlier] = send(db)
    db.wait_status(earlier)
    [first] = send(db)
    receiver.wait(2, "/")

    later = []
    if call == "resend":
        later.append(db.call(call, earlier, endpoint) and earlier)
    elif call == "supersede":
        later.append(db.call(call, first, "{}"))
    elif call != "send":
        db.call(call, first)
    later += send(db)
    stays_at(receiver, 3, seconds=0.1)
    hang.release()

    db.wait_drained()
    is_retried = status == 500 and call in ("send", "resend")
    assert receiver.ids("/") == [earlier, first, *[first] * is_retried, *later]
    attempt = db.wait_attempts(1, first)[0]
    assert (attempt.status_code, attempt.response_body is None) == (status, call == "erase_message")


def send_burst(db, last_key):
    """So many keys that the worker asks for them all at once. Returns the message that has `last_key`."""
    query = "SELECT hookline.send('acme', 'order.paid', '{}', ordering_key => key) FROM unnest(%s::text[]) key"
    return db.column(query, [[*(f"key-{n}" for n in range(99)), last_key]])[-1]


@pytest.mark.parametrize("then", ["nothing", "a change", "a new worker"])
@pytest.mark.parametrize("queued_by", ["send", "resend", "supersede"])
def test_a_key_in_a_burst_waits_for_what_is_queued(db, receiver, queued_by, then):
    failing = set()
    url = receiver.script("/", lambda request: 500 if request.data.get("fails") or request.id in failing else 200)
    endpoint = db.create_endpoint(url, retry_policy=RETRY_LATE).id
    [delivered] = send(db)
    send_burst(db, "another")
    db.wait_drained()

    if queued_by == "resend":
        failing.add(delivered)
        db.call("resend", delivered, endpoint)
        head = delivered
    elif queued_by == "supersede":
        head = db.call("supersede", delivered, '{"fails": true}')
    else:
        head = db.send({"fails": True}, ordering_key="k")
    db.wait("SELECT EXISTS (SELECT FROM hookline.attempts WHERE message_id = %s AND error IS NOT NULL)", [head])
    if then == "a change":
        db.call("update_endpoint", endpoint, {"description": "changed"})
    elif then == "a new worker":
        db.execute("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [db.worker_pids()])
        db.wait_status(db.send(ordering_key="first"))
    arrived = receiver.count()

    follower = send_burst(db, "k")

    receiver.wait(arrived + 99)
    wait_fanned_out(db)
    assert follower not in receiver.ids()
    db.call("cancel_message", head)
    db.wait_status(follower)
