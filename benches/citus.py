"""The work of a drain on Citus. All servers share the cores, so this measures cost and not speed."""

import time
from collections import Counter

from tests.harness import LOOPBACK_CONFIG, Cluster, Database
from tests.harness.citus import require_citus, started_citus
from tests.harness.cluster import Config

from .measure import Figure, Result, compared, server_cpu_seconds
from .rig import DATA, SERVER_CONFIG, Rig

NODE_COUNTS = (1, 2, 4)
SHARDS = 8
TENANTS = 1000
SLICES = 12
LAST_WRITE_SECONDS = 0.05
PREFIX = "/bulk/"
ENDPOINTS = "SELECT count(*) FROM generate_series(0, %s::int - 1) n, hookline.create_endpoint('bulk' || n, %s || n)"
FILL = """SELECT count(hookline.send('bulk' || n %% %s::int, 'order.paid', %s::json))
          FROM generate_series(1, %s::int) n"""
HAS_NO_WORKER = "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'hookline worker')"

# Each server's CPU in seconds, and its WAL in bytes.
Spent = list[tuple[float, int]]


def _totals(servers: list[Cluster]) -> Spent:
    wal = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    return [(server_cpu_seconds(server.pid, but_for=0), int(server.admin.value(wal))) for server in servers]


class Backlog:
    """Drains in slices, and adds up what its servers spend on them."""

    def __init__(self, rig: Rig, db: Database, servers: list[Cluster], messages: int) -> None:
        self._db, self._servers, self._messages, self._receiver = db, servers, messages, rig.nginx()
        self.spent: Spent = [(0, 0)] * len(servers)
        db.execute(ENDPOINTS, [TENANTS, self._receiver.origin + PREFIX])
        db.call("pause")
        db.execute(FILL, [TENANTS, DATA, messages])

    def settle(self) -> None:
        for server in self._servers:
            server.database(self._db.name).execute("VACUUM ANALYZE")
            server.admin.execute("CHECKPOINT")

    def drain_to(self, count: int, joining: Cluster | None = None) -> None:
        before = _totals(self._servers)
        if joining:
            joining.reload({"hookline.workers": None})
        self._db.call("resume")
        self._receiver.wait_for_at_least(count, PREFIX)
        self._db.call("pause")
        time.sleep(LAST_WRITE_SECONDS)
        changes = zip(self.spent, before, _totals(self._servers), strict=True)
        self.spent = [(cpu + new[0] - old[0], wal + new[1] - old[1]) for (cpu, wal), old, new in changes]

    def check(self) -> None:
        self._receiver.wait(self._messages, PREFIX)
        self._db.wait("SELECT successes = %s FROM hookline.stats()", [self._messages])


def _for_each_delivery(spent: Spent, messages: int, of: str) -> list[Figure]:
    cpu, wal = (sum(column) / messages for column in zip(*spent, strict=True))
    return [Figure(f"{of}: CPU for each delivery", cpu * 1e6, "us", 1), Figure(f"{of}: WAL for each", wal, "bytes")]


def _server(rig: Rig, config: Config) -> Cluster:
    return Cluster(
        rig.cluster.install, {**LOOPBACK_CONFIG, **SERVER_CONFIG, **config, "citus.recover_2pc_interval": None}
    )


def _compare(rig: Rig, messages: int, count: int) -> list[Figure]:
    """The machine's speed varies within seconds, so the cluster and a single server drain a slice each in turn.

    A node's worker starts once the last node is done, and so has the cores as it would on its own machine.
    """
    with (
        started_citus(rig.cluster.install, lambda config: _server(rig, config), count) as cluster,
        # Moves without downtime need this on the nodes, and it writes a little more.
        _server(rig, {"wal_level": "logical"}) as server,
    ):
        db = cluster.create_database()
        spread = Backlog(rig, db, cluster.servers, messages)
        db.call("distribute", SHARDS)
        single = Backlog(rig, server.start().create_database(), [server], messages)
        tenants = Counter(cluster.node_of(db, f"bulk{number}") for number in range(TENANTS))
        for node in cluster.nodes:
            node.reload({"hookline.workers": 0})
            node.admin.wait(HAS_NO_WORKER)
        spread.settle()
        single.settle()
        done, slices = 0, SLICES // count
        for node in cluster.nodes:
            share = tenants[node] * messages // TENANTS
            for number in range(1, slices + 1):
                spread.drain_to(done + share * number // slices, joining=node if number == 1 else None)
                single.drain_to(done + share * number // slices)
            done += share
        spread.check()
        single.check()
        shares = [row.succeeded for row in db.rows("SELECT succeeded FROM hookline.workers")[1:]]
    name, cpu = f"{count} nodes", [seconds for seconds, _ in spread.spent]
    ours, theirs = (_for_each_delivery(backlog.spent, messages, name) for backlog in (spread, single))
    return [
        *compared(ours, theirs, "a single server"),
        Figure(f"{name}: the coordinator's CPU", cpu[0] / sum(cpu) * 100, "%", 1),
        Figure(f"{name}: the largest share against an even one", max(shares) * count / messages, "", 2),
    ]


def citus(rig: Rig) -> Result:
    """A drain on 1, 2 and 4 nodes of Citus against a single server. PG_CONFIG must name a server that has it."""
    require_citus(rig.cluster.install)
    messages = TENANTS * rig.scaled(200)
    figures = [figure for count in NODE_COUNTS for figure in _compare(rig, messages, count)]
    return Result(f"messages = {messages:,}, tenants = {TENANTS:,}, shards = {SHARDS}", figures)
