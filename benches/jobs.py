"""How fast long work goes, and what it costs the other tenants."""

import time
from collections.abc import Callable

from .measure import (
    SENDS_PER_SECOND,
    Commit,
    Figure,
    Result,
    compared,
    latency_figures,
    peak_memory,
    rate_since,
    timed_statements,
)
from .receivers import Arrivals
from .rig import BODY_BYTES, DATA, SPARE_WAL_FILES, WORKER_CPU, Group, Rig, check
from .speed import one_endpoint_rate

# Takes the size, and gives the endpoints that the job is for and the call that starts it.
Prepare = Callable[[Rig, Arrivals, int], tuple[Group, str]]

# Sampling more often takes several percent of the cores, which the drain has to itself.
MEMORY_GAP = 0.05
EVENTS_IN_A_WAL_FILE = 5000
JOBS_PROCESS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'hookline jobs'"
IS_OVER = "SELECT finished_at IS NOT NULL FROM hookline.jobs"
SEND = "SELECT hookline.send('fast0', 'order.paid', %s::json)"


def _run(rig: Rig, prepare: Prepare, size: int) -> tuple[Figure, list[Figure], list[Figure]]:
    """The rate, the memory, and the CPU with another tenant's latency. Leaves the rig with an empty database."""
    group, call = prepare(rig, rig.nginx(), size)
    other = rig.group("fast", rig.nginx())
    other_endpoint = rig.db.value("SELECT id FROM hookline.endpoints WHERE tenant_id = 'fast0'")
    rig.db.call("update_endpoint", other_endpoint, {"event_types": ["order.*"]})
    rig.db.wait("SELECT NOT EXISTS (SELECT FROM hookline_internal.changes)", timeout=600)
    # This one has read each new endpoint, which is no part of the job's memory.
    rig.use_workers(0)
    rig.use_workers(1)
    rig.db.execute("VACUUM ANALYZE")
    rig.db.execute("CHECKPOINT")
    # A worker plans its queries when it first delivers.
    warm_up = timed_statements(rig.db, SEND, [DATA], 10)

    memory: list[Figure] = []
    commits: list[Commit] = []
    started, cpu_before = time.time(), rig.workers_cpu_seconds()
    rig.db.execute(call)
    with (
        peak_memory(rig.db.wait(JOBS_PROCESS), "it runs, the job's process", memory, gap=MEMORY_GAP),
        peak_memory(rig.worker_pid, "it runs, the worker", memory, gap=MEMORY_GAP),
    ):
        while not commits or not rig.db.value(IS_OVER):
            commits += timed_statements(rig.db, SEND, [DATA], SENDS_PER_SECOND // 4)
    check(rig.db.value("SELECT queued FROM hookline.jobs") == size, "the job did not queue all")
    rate = rate_since(started, group.receiver.wait(size, group.prefix))
    cpu = Figure(WORKER_CPU, (rig.workers_cpu_seconds() - cpu_before) / size * 1e6, "us", 1)
    latency = latency_figures(commits, rig.wait_delivered(other, len(warm_up) + len(commits)))
    rig.start_over()
    return Figure("deliveries", rate, "/s"), memory, [cpu, *latency]


def _measure(rig: Rig, prepare: Prepare, size: int) -> list[Figure]:
    rig.make_spare_wal_files(count=max(SPARE_WAL_FILES, size // EVENTS_IN_A_WAL_FILE))
    _, small_memory, _ = _run(rig, prepare, size // 10)
    before = one_endpoint_rate(rig, rig.nginx())
    rate, memory, latency = _run(rig, prepare, size)
    # The machine's speed varies from one to the next.
    drain = before._replace(value=(before.value + one_endpoint_rate(rig, rig.nginx()).value) / 2)
    return [*compared([rate], [drain], "the drain"), *compared(memory, small_memory, "a tenth of the size"), *latency]


def _prepare_broadcast(rig: Rig, receiver: Arrivals, tenants: int) -> tuple[Group, str]:
    return rig.group("bulk", receiver, tenants), f"SELECT hookline.broadcast('terms.sent', '{DATA}')"


def broadcast(rig: Rig) -> Result:
    """A broadcast to 100,000 tenants, beside a tenant that sends."""
    tenants = rig.scaled(100_000, least=100)
    load = f"tenants = {tenants:,}, to nginx; beside it {SENDS_PER_SECOND} sends a second"
    return Result(load, _measure(rig, _prepare_broadcast, tenants))


def _prepare_backfill(rig: Rig, receiver: Arrivals, rows: int) -> tuple[Group, str]:
    rig.db.execute("CREATE TABLE orders (id bigint PRIMARY KEY, account text, note text)")
    # With the rest of the envelope, this makes bodies of the usual size.
    rig.db.execute(
        "INSERT INTO orders SELECT n, 'bulk0', repeat('x', %s) FROM generate_series(1, %s) n", [BODY_BYTES - 122, rows]
    )
    rig.db.call("watch_table", "orders", tenant_column="account", columns=["id", "note"])
    call = "SELECT hookline.backfill(id, 'orders') FROM hookline.endpoints WHERE tenant_id = 'bulk0'"
    return rig.group("bulk", receiver), call


def backfill(rig: Rig) -> Result:
    """A backfill of a million rows, beside a tenant that sends."""
    rows = rig.scaled(1_000_000, least=100)
    load = f"rows = {rows:,}, to nginx; beside it {SENDS_PER_SECOND} sends a second"
    return Result(load, _measure(rig, _prepare_backfill, rows))
