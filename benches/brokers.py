"""How fast deliveries go to a broker."""

import time
from collections.abc import Callable

import redis as redis_client

from tests.harness import Authority, brokers
from tests.harness.jetstream import JetStream

from .measure import Figure, Result, compared
from .rig import BACKLOG, DATA, Rig, check
from .speed import one_endpoint_rate

STREAM = "bench"


def _drain(rig: Rig, kind: str, url: str, place: dict[str, str], count_stored: Callable[[], int]) -> Result:
    """From resume() until the last acknowledgement, as the log of attempts has it."""
    baseline, messages = one_endpoint_rate(rig, rig.nginx()), rig.scaled(BACKLOG)
    rig.db.call("create_connection", "broker", kind, {"url": url}, brokers.LOGIN)
    rig.db.call("create_endpoint", "bulk", destination={"connection": "broker", **place})
    rig.db.call("pause")
    send = "SELECT count(hookline.send('bulk', 'order.paid', %s::json)) FROM generate_series(1, %s::int)"
    rig.db.execute(send, [DATA, messages])
    rig.db.execute("CHECKPOINT")
    started = time.time()
    rig.db.call("resume")
    rig.db.wait("SELECT sum(attempted) >= %s FROM hookline.workers", [messages], timeout=1800)
    rig.db.wait_drained()
    attempts, ended = rig.db.row("SELECT count(*), max(started_at + duration) FROM hookline.attempts")
    check(attempts == messages == count_stored(), "not every message was stored at its first attempt")
    rate = Figure("deliveries", messages / (ended.timestamp() - started), "/s")
    return Result(f"messages = {messages:,}, to a server on the same cores", compared([rate], [baseline], "HTTP"))


def redis(rig: Rig) -> Result:
    """A backlog to one Redis stream, which is kept in memory."""
    with brokers.redis_server(Authority()) as ports:
        client = redis_client.Redis("127.0.0.1", ports.plain, password=brokers.PASSWORD)
        url = f"redis://127.0.0.1:{ports.plain}"
        return _drain(rig, "redis", url, {"stream": STREAM}, lambda: client.xlen(STREAM))


def nats(rig: Rig) -> Result:
    """A backlog to one JetStream stream, which is kept in files."""
    with brokers.nats_server() as port:
        client = JetStream(port)
        client.add_stream(STREAM)
        return _drain(rig, "nats", f"nats://127.0.0.1:{port}", {"prefix": STREAM}, lambda: client.count(STREAM))
