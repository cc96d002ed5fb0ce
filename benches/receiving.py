"""Incoming webhooks: the listener and the handlers."""

import contextlib
import hmac
import json
import selectors
import statistics
import time
from typing import NamedTuple

from tests.harness.listener import SECRET, Listener

from .cost import PLAIN_TABLE
from .measure import Figure, Result, compared
from .rig import BODY_BYTES, Rig, check

CONNECTIONS = 64
HANDLER = """
    CREATE TABLE payments (id text PRIMARY KEY);
    CREATE FUNCTION record_payment(event hookline.inbox_event) RETURNS void LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO payments VALUES (event.payload ->> 'id'); END $$"""


class Posted(NamedTuple):
    per_second: float
    waits: list[float]


def _stripe_request(number: int) -> bytes:
    event = {"id": f"evt_{number:012}", "type": "invoice.paid", "note": ""}
    body = json.dumps(event | {"note": "x" * (BODY_BYTES - len(json.dumps(event)))})
    now = int(time.time())
    signature = hmac.new(SECRET.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
    return (
        "POST /inbox/stripe HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\n"
        f"stripe-signature: t={now},v1={signature}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    ).encode()


def _post(listener: Listener, numbers: range) -> Posted:
    """One request at a time on each connection. They are signed beforehand, to leave the cores to the server."""
    unsent = [_stripe_request(number) for number in reversed(numbers)]
    waits: list[float] = []
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        sockets = [stack.enter_context(listener.connect()) for _ in range(CONNECTIONS)]
        started = time.monotonic()
        sent_at = [started] * CONNECTIONS
        for index, connection in enumerate(sockets):
            connection.settimeout(None)
            selector.register(connection, selectors.EVENT_READ, index)
            connection.sendall(unsent.pop())
        while len(waits) < len(numbers):
            ready = selector.select(30)
            check(bool(ready), "the listener stopped answering")
            for key, _ in ready:
                answer, now = sockets[key.data].recv(4096), time.monotonic()
                check(answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"}"), "an answer was not a whole 200")
                waits.append(now - sent_at[key.data])
                sent_at[key.data] = now
                if unsent:
                    sockets[key.data].sendall(unsent.pop())
        return Posted(len(numbers) / (time.monotonic() - started), waits)


def _plain_inserts(rig: Rig, count: int) -> float:
    rig.db.execute(PLAIN_TABLE)
    insert = "INSERT INTO plain (tenant_id, event_type, body) VALUES ('acme', 'invoice.paid', CAST(:body AS json))"
    return rig.pgbench(rig.db, insert, CONNECTIONS, f"--transactions={count // CONNECTIONS}")


def _handling_rate(rig: Rig, listener: Listener, numbers: range) -> float:
    rig.db.execute(HANDLER)
    rig.db.call("create_handler", "stripe", "record_payment")
    rig.db.call("pause")
    _post(listener, numbers)
    started = time.monotonic()
    rig.db.call("resume")
    _wait_handled(rig)
    elapsed = time.monotonic() - started
    check(rig.db.value("SELECT count(*) FROM payments") == len(numbers), "events were not handled once each")
    return len(numbers) / elapsed


def _wait_handled(rig: Rig) -> None:
    rig.db.wait("SELECT hookline_internal.next_due_event() IS NULL", timeout=600)


def inbox(rig: Rig) -> Result:
    """Signed requests through the listener, each answered after its commit, against plain inserts."""
    received, handled = rig.scaled(200_000, least=CONNECTIONS), rig.scaled(20_000, least=CONNECTIONS)
    plain = _plain_inserts(rig, received)
    rig.db.call("create_source", "stripe", "stripe", [SECRET], {"tolerance": "1h"})
    rig.db.execute("CHECKPOINT")
    with Listener(rig.db).running() as listener:
        posted = _post(listener, range(received))
        stored = rig.db.row("SELECT count(*), sum(duplicates) FROM hookline.inbox_events")
        check(stored == (received, 0), "events were not stored once each")
        _wait_handled(rig)
        handling = _handling_rate(rig, listener, range(received, received + handled))
    ours = Figure("events verified, committed and answered", posted.per_second, "/s")
    return Result(
        f"preset stripe, connections = {CONNECTIONS}, events = {received:,} with no handler, then {handled:,} with one",
        [
            *compared([ours], [Figure("", plain, "/s")], "plain inserts from pgbench"),
            Figure("request to answer, median", statistics.median(posted.waits) * 1000, "ms", 2),
            Figure("request to answer, p99", statistics.quantiles(posted.waits, n=100)[-1] * 1000, "ms", 2),
            Figure("a backlog through a handler that inserts a row", handling, "/s"),
        ],
    )
