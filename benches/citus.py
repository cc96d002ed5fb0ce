"""The work of a drain on Citus. All servers share the cores, so this measures cost and not speed."""

import time

from tests.harness import LOOPBACK_CONFIG, Cluster, Database
from tests.harness.citus import require_citus, started_citus
from tests.harness.cluster import Config

from .measure import Figure, Result, compared, server_cpu_seconds
from .rig import DATA, SERVER_CONFIG, Rig

NODE_COUNTS = (1, 2, 4)
SHARDS = 8
TENANTS = 1000
FILL = """SELECT count(hookline.send('bulk' || n %% %s::int, 'order.paid', %s::json))
          FROM generate_series(1, %s::int) n"""

# Each server's CPU in seconds, and its WAL in bytes.
Spent = list[tuple[float, int]]


def _totals(servers: list[Cluster]) -> Spent:
    wal = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    return [(server_cpu_seconds(server.pid, but_for=0), int(server.admin.value(wal))) for server in servers]


def _fill(db: Database, origin: str, messages: int) -> None:
    endpoints = "SELECT count(*) FROM generate_series(0, %s::int - 1) n, hookline.create_endpoint('bulk' || n, %s || n)"
    db.execute(endpoints, [TENANTS, f"{origin}/bulk/"])
    db.call("pause")
    db.execute(FILL, [TENANTS, DATA, messages])


def _drain(rig: Rig, db: Database, servers: list[Cluster], messages: int, shards: int | None) -> Spent:
    """What each server spends from `resume()` until the receiver has the last request."""
    receiver = rig.nginx()
    _fill(db, receiver.origin, messages)
    if shards:
        db.call("distribute", shards)
    for server in servers:
        server.database(db.name).execute("VACUUM ANALYZE")
        server.admin.execute("CHECKPOINT")
    time.sleep(1)
    before = _totals(servers)
    db.call("resume")
    receiver.wait(messages, "/bulk/")
    spent = [(cpu - old[0], wal - old[1]) for (cpu, wal), old in zip(_totals(servers), before, strict=True)]
    db.wait("SELECT successes = %s FROM hookline.stats()", [messages])
    return spent


def _for_each_delivery(spent: Spent, messages: int, of: str) -> list[Figure]:
    cpu, wal = (sum(column) / messages for column in zip(*spent, strict=True))
    return [Figure(f"{of}: CPU for each delivery", cpu * 1e6, "us", 1), Figure(f"{of}: WAL for each", wal, "bytes")]


def _server(rig: Rig, config: Config) -> Cluster:
    return Cluster(
        rig.cluster.install, {**LOOPBACK_CONFIG, **SERVER_CONFIG, **config, "citus.recover_2pc_interval": None}
    )


def _single(rig: Rig, messages: int) -> Spent:
    """On a new server, as the nodes are. Moves without downtime need this `wal_level`, which writes a little more."""
    with _server(rig, {"wal_level": "logical"}) as server:
        return _drain(rig, server.start().create_database(), [server], messages, None)


def citus(rig: Rig) -> Result:
    """A drain on 1, 2 and 4 nodes of Citus against a single server. PG_CONFIG must name a server that has it."""
    install, messages = rig.cluster.install, rig.scaled(200_000, least=TENANTS)
    require_citus(install)
    figures, after = [], _single(rig, messages)
    for count in NODE_COUNTS:
        with started_citus(install, lambda config: _server(rig, config), count) as cluster:
            db = cluster.create_database()
            spent = _drain(rig, db, cluster.servers, messages, SHARDS)
            shares = [row.succeeded for row in db.rows("SELECT succeeded FROM hookline.workers")[1:]]
        # The machine's speed varies from one to the next.
        before, after = after, _single(rig, messages)
        single, name = _for_each_delivery(before + after, 2 * messages, "single"), f"{count} nodes"
        figures += compared(_for_each_delivery(spent, messages, name), single, "a single server")
        figures.append(
            Figure(f"{name}: the coordinator's CPU", spent[0][0] / sum(cpu for cpu, _ in spent) * 100, "%", 1)
        )
        figures.append(Figure(f"{name}: the largest share against an even one", max(shares) * count / messages, "", 2))
    return Result(f"messages = {messages:,}, tenants = {TENANTS:,}, shards = {SHARDS}", figures)
