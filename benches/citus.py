"""The work of a drain on Citus. All servers share the cores, so this measures cost and not speed."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from tests.harness import LOOPBACK_CONFIG, Cluster, Database
from tests.harness.citus import require_citus, started_citus
from tests.harness.cluster import Config

from .measure import Figure, Result, compared, server_cpu_seconds
from .receivers import Arrivals
from .rig import DATA, SERVER_CONFIG, Rig

NODE_COUNTS = (1, 2, 4)
SHARDS = 8
TENANTS = 1000
PREFIX = "/bulk/"
FILL = """SELECT count(hookline.send('bulk' || n %% %s::int, 'order.paid', %s::json))
          FROM generate_series(1, %s::int) n"""
HAS_NO_WORKER = "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'hookline worker')"

# Each server's CPU in seconds, and its WAL in bytes.
Spent = list[tuple[float, int]]


def _totals(servers: list[Cluster]) -> Spent:
    wal = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    return [(server_cpu_seconds(server.pid, but_for=0), int(server.admin.value(wal))) for server in servers]


def _fill(db: Database, receiver: Arrivals, tenants: int, messages: int) -> None:
    endpoints = "SELECT count(*) FROM generate_series(0, %s::int - 1) n, hookline.create_endpoint('bulk' || n, %s || n)"
    db.execute(endpoints, [tenants, receiver.origin + PREFIX])
    db.call("pause")
    db.execute(FILL, [tenants, DATA, messages])


@contextlib.contextmanager
def _spending(databases: list[Database]) -> Iterator[Spent]:
    """What the server of each spends during the block."""
    for db in databases:
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")
    time.sleep(1)
    servers = [db.cluster for db in databases]
    spent: Spent = []
    before = _totals(servers)
    yield spent
    spent += [(cpu - old[0], wal - old[1]) for (cpu, wal), old in zip(_totals(servers), before, strict=True)]


def _for_each_delivery(spent: Spent, messages: int, of: str) -> list[Figure]:
    cpu, wal = (sum(column) / messages for column in zip(*spent, strict=True))
    return [Figure(f"{of}: CPU for each delivery", cpu * 1e6, "us", 1), Figure(f"{of}: WAL for each", wal, "bytes")]


def _server(rig: Rig, config: Config) -> Cluster:
    return Cluster(
        rig.cluster.install, {**LOOPBACK_CONFIG, **SERVER_CONFIG, **config, "citus.recover_2pc_interval": None}
    )


def _without_citus(rig: Rig, messages: int, count: int = 1) -> Spent:
    """So many new servers drain a share each, at once. Moves without downtime need this `wal_level`."""
    receiver = rig.nginx()
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(_server(rig, {"wal_level": "logical"})) for _ in range(count)]
        databases = [server.start().create_database() for server in servers]
        for db in databases:
            _fill(db, receiver, TENANTS // count, messages // count)
        with _spending(databases) as spent:
            for db in databases:
                db.call("resume")
            receiver.wait_for_at_least(messages, PREFIX)
    receiver.wait(messages, PREFIX)
    return spent


def _with_citus(rig: Rig, messages: int, count: int, in_turns: bool) -> tuple[Spent, list[int]]:
    """What the coordinator and each node spend, and what each node delivers.

    In turns, a node's worker starts once the last node is done, and so has the cores as it would on its own machine.
    """
    receiver = rig.nginx()
    with started_citus(rig.cluster.install, lambda config: _server(rig, config), count) as cluster:
        db = cluster.create_database()
        _fill(db, receiver, TENANTS, messages)
        db.call("distribute", SHARDS)
        tenants = Counter(cluster.node_of(db, f"bulk{number}") for number in range(TENANTS))
        first, *others = cluster.nodes
        waiting = others if in_turns else []
        for node in waiting:
            node.reload({"hookline.workers": 0})
            node.admin.wait(HAS_NO_WORKER)
        with _spending([server.database(db.name) for server in cluster.servers]) as spent:
            db.call("resume")
            started = tenants[first]
            for node in waiting:
                receiver.wait_for_at_least(started * messages // TENANTS, PREFIX)
                node.reload({"hookline.workers": None})
                started += tenants[node]
            receiver.wait_for_at_least(messages, PREFIX)
        receiver.wait(messages, PREFIX)
        db.wait("SELECT successes = %s FROM hookline.stats()", [messages])
        return spent, [row.succeeded for row in db.rows("SELECT succeeded FROM hookline.workers")[1:]]


def citus(rig: Rig) -> Result:
    """A drain on 1, 2 and 4 nodes of Citus against a single server. PG_CONFIG must name a server that has it."""
    require_citus(rig.cluster.install)
    messages, most = TENANTS * rig.scaled(200), max(NODE_COUNTS)
    singles = [_without_citus(rig, messages)]

    def against_single(spent: Spent, name: str) -> list[Figure]:
        # The machine's speed varies from one to the next.
        single = _for_each_delivery(singles[-2] + singles[-1], 2 * messages, "single")
        return compared(_for_each_delivery(spent, messages, name), single, "a single server")

    figures = []
    for count in NODE_COUNTS:
        (spent, shares), name = _with_citus(rig, messages, count, in_turns=True), f"{count} nodes"
        singles.append(_without_citus(rig, messages))
        figures += [
            *against_single(spent, name),
            Figure(f"{name}: the coordinator's CPU", spent[0][0] / sum(cpu for cpu, _ in spent) * 100, "%", 1),
            Figure(f"{name}: the largest share against an even one", max(shares) * count / messages, "", 2),
        ]
    crowded = {
        f"{most} nodes at once": _with_citus(rig, messages, most, in_turns=False)[0],
        f"{most} servers without Citus at once": _without_citus(rig, messages, most),
    }
    singles.append(_without_citus(rig, messages))
    figures += [figure for name, spent in crowded.items() for figure in against_single(spent, name)]
    return Result(f"messages = {messages:,}, tenants = {TENANTS:,}, shards = {SHARDS}", figures)
