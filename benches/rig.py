"""A durable cluster for one run, and the two measurements that most benchmarks make."""

import contextlib
import math
import statistics
import sys
import time
from typing import NamedTuple

from tests.harness import LOOPBACK_CONFIG, Authority, Cluster, Install, wait_for

from . import receivers
from .receivers import Arrivals

SERVER_CONFIG = {"fsync": "on", "synchronous_commit": "on", "shared_buffers": "1GB", "max_wal_size": "8GB"}
BACKLOG = 200_000
BODY_BYTES = 500
_EMPTY_BODY = '{"type":"order.paid","timestamp":"2000-01-01T00:00:00.000Z","data":{"note":""}}'
DATA = f'{{"note":"{"x" * (BODY_BYTES - len(_EMPTY_BODY))}"}}'
SENDS_PER_SECOND = 100
WARM_UP_SENDS = 10


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    decimals: int = 0


class Result(NamedTuple):
    load: str
    figures: list[Figure]


class Group(NamedTuple):
    """Tenants `name`0, `name`1 and so on, whose endpoints are all under one path of a receiver."""

    name: str
    receiver: Arrivals
    prefix: str
    tenants: int
    endpoints_each: int


def check(holds: bool, problem: str) -> None:
    if not holds:
        raise RuntimeError(f"the run does not count: {problem}")


class Rig:
    """All that it starts ends with `stack`."""

    def __init__(self, stack: contextlib.ExitStack, install: Install, scale: float) -> None:
        self._stack = stack
        self._scale = scale
        self._authority = Authority()
        self.cluster = stack.enter_context(Cluster(install, {**LOOPBACK_CONFIG, **SERVER_CONFIG}))
        self.cluster.config["hookline.ca_file"] = self.cluster.write_file("ca.pem", self._authority.pem)
        stack.push(self._check_server_log)
        self.db = self.cluster.start().create_database()
        [self.worker_pid] = self.db.wait_workers()

    def _check_server_log(self, error: type[BaseException] | None, *_: object) -> None:
        crashes = self.cluster.crashes()
        if crashes or (error and issubclass(error, Exception)):
            print(self.cluster.log()[-4000:], file=sys.stderr)
        check(not crashes, "the server crashed")

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self._scale))

    def limits(self) -> str:
        shown = {name: self.db.value(f"SHOW hookline.{name}") for name in ("workers", "concurrency")}
        shown |= self.db.rows(
            "SELECT name, value FROM hookline.settings WHERE value <> default_value OR name = 'max_in_flight'"
        )
        return ", ".join(f"{name} = {value}" for name, value in shown.items())

    def nginx(self, tls: bool = False) -> Arrivals:
        return self._stack.enter_context(receivers.nginx(self._authority if tls else None))

    def recorder(self) -> Arrivals:
        return self._stack.enter_context(receivers.recorder())

    def group(self, name: str, receiver: Arrivals, tenants: int = 1, endpoints_each: int = 1) -> Group:
        """For the recorder, the name also says how the endpoints answer."""
        prefix = f"/{name}/"
        self.db.execute(
            """SELECT hookline.create_endpoint(%(name)s::text || tenant, %(url)s::text || tenant || '/' || endpoint)
               FROM generate_series(0, %(tenants)s::int - 1) tenant, generate_series(1, %(each)s::int) endpoint""",
            {"name": name, "url": receiver.origin + prefix, "tenants": tenants, "each": endpoints_each},
        )
        return Group(name, receiver, prefix, tenants, endpoints_each)

    def send(self, group: Group, messages: int) -> None:
        """In one transaction, to the group's tenants in turn."""
        self.db.execute(
            """SELECT count(hookline.send(%s::text || n %% %s::int, 'order.paid', %s::json))
               FROM generate_series(1, %s::int) n""",
            [group.name, group.tenants, DATA, messages],
        )

    def count_deliveries(self, group: Group, status: str) -> int:
        query = "SELECT count(*) FROM hookline.deliveries WHERE starts_with(tenant_id, %s) AND status = %s"
        return int(self.db.value(query, [group.name, status]))

    def wait_fanned_out(self) -> None:
        # The view hookline.queue would count a million rows at each look.
        self.db.wait("SELECT NOT EXISTS (SELECT FROM hookline_internal.outbox)", timeout=1800)

    def wait_delivered(self, group: Group, deliveries: int) -> list[receivers.Arrival]:
        """Waits until each delivery has arrived once and is recorded, all by the worker that the run began with."""
        arrivals = group.receiver.wait(deliveries, group.prefix)
        wait_for(lambda: self.count_deliveries(group, "succeeded") == deliveries, "the results to be recorded", 120)
        check(self.db.worker_pids() == [self.worker_pid], "the worker restarted")
        return arrivals

    def drain_rate(self, group: Group, messages: int) -> float:
        """Deliveries a second, from resume() until the receiver has the last of a backlog."""
        self.db.call("pause")
        self.send(group, messages)
        self.db.execute("CHECKPOINT")
        check(not group.receiver.read(group.prefix), "requests came during the pause")
        started = time.time()
        self.db.call("resume")
        arrivals = self.wait_delivered(group, messages * group.endpoints_each)
        return len(arrivals) / (max(arrival.at for arrival in arrivals) - started)

    def timed_sends(self, group: Group, count: int) -> dict[str, float]:
        """Sends at a steady rate, a transaction each. Returns when the client began each message's COMMIT."""
        commits, started = {}, time.monotonic()
        for index in range(count):
            time.sleep(max(0, started + index / SENDS_PER_SECOND - time.monotonic()))
            with self.db.connection.transaction():
                message_id = self.db.value(
                    "SELECT hookline.send(%s::text, 'order.paid', %s::json)", [f"{group.name}0", DATA]
                )
                commits[message_id] = time.time()
        return commits

    def latency(self, group: Group, count: int, warm_up: int = WARM_UP_SENDS) -> list[Figure]:
        """From before the COMMIT, so with its flush to disk, until the receiver has read the request."""
        commits = self.timed_sends(group, warm_up + count)
        arrived = {arrival.message_id: arrival.at for arrival in self.wait_delivered(group, len(commits))}
        waits = sorted((arrived[message_id] - at) * 1000 for message_id, at in list(commits.items())[warm_up:])
        figures = {"median": statistics.median(waits), "p99": waits[math.ceil(count * 0.99) - 1], "worst": waits[-1]}
        return [Figure(f"COMMIT to receiver, {name}", value, "ms", 2) for name, value in figures.items()]
