"""What Hookline costs the database: memory, time in the caller's transaction, and bytes."""

import contextlib
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from .rig import BACKLOG, BODY_BYTES, DATA, Figure, Result, Rig, check

PLAIN_TABLE = """CREATE TABLE plain (id bigserial PRIMARY KEY, tenant_id text NOT NULL, event_type text NOT NULL,
                                     body json NOT NULL, created_at timestamptz NOT NULL DEFAULT now())"""


@contextlib.contextmanager
def _peak_memory(pid: int, name: str, figures: list[Figure]) -> Iterator[None]:
    """Adds the most private memory that the process had during the block, so without shared buffers and files."""
    process, done = psutil.Process(pid), threading.Event()

    def watch() -> int:
        peak = 0
        while True:
            usage = process.memory_info()
            peak = max(peak, usage.rss - usage.shared)
            if done.wait(0.01):
                return peak

    with ThreadPoolExecutor() as pool:
        peak = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
    figures.append(Figure(f"peak while {name}", peak.result() / 1e6, "MB", 1))


def memory(rig: Rig) -> Result:
    """The worker's private memory with a million deliveries pending."""
    group, pending = rig.group("bulk", rig.nginx()), rig.scaled(1_000_000)
    endpoint_id = rig.db.value("SELECT id FROM hookline.endpoints")
    figures: list[Figure] = []
    rig.db.call("pause_endpoint", endpoint_id)
    with _peak_memory(rig.worker_pid, "queueing them for a paused endpoint", figures):
        rig.send(group, pending)
        rig.wait_fanned_out()
    check(rig.count_deliveries(group, "pending") == pending, "deliveries of the paused endpoint are missing")
    with _peak_memory(rig.worker_pid, "delivering them", figures):
        rig.db.call("enable_endpoint", endpoint_id)
        rig.wait_delivered(group, pending)
    return Result(f"pending = {pending:,}, to nginx", figures)


def _pgbench(rig: Rig, statement: str, clients: int, transactions: int) -> float:
    script = rig.cluster.write_file("pgbench.sql", statement)
    rig.db.execute("CHECKPOINT")
    options = ["--no-vacuum", "--protocol=prepared", f"--client={clients}", f"--transactions={transactions // clients}"]
    report = rig.cluster.tool("pgbench", *options, f"--define=data={DATA}", f"--file={script}", rig.db.name).stdout
    return float(re.findall(r"tps = ([\d.]+)", report)[-1])


def send(rig: Rig) -> Result:
    """send() against a plain insert of the same event, with delivery paused."""
    group, figures = rig.group("bulk", rig.nginx()), []
    transactions = {1: rig.scaled(20_000), 16: rig.scaled(5000) * 16}
    rig.db.execute(PLAIN_TABLE)
    rig.db.call("pause")
    for clients, count in transactions.items():
        values = f"'{group.name}0', 'order.paid', CAST(:data AS json)"
        plain = _pgbench(rig, f"INSERT INTO plain (tenant_id, event_type, body) VALUES ({values})", clients, count)
        sent = _pgbench(rig, f"SELECT hookline.send({values})", clients, count)
        figures += [
            Figure(f"clients = {clients}: plain insert", plain, "/s"),
            Figure(f"clients = {clients}: send", sent, "/s"),
            Figure(f"clients = {clients}: send / plain insert", sent / plain, decimals=2),
        ]
    total = sum(transactions.values())
    check(rig.db.value("SELECT count(*) FROM plain") == total, "plain inserts are missing")
    rig.db.call("resume")
    rig.wait_delivered(group, total)
    return Result(f"pgbench, prepared, transactions = {' and '.join(f'{n:,}' for n in transactions.values())}", figures)


def _table_bytes(rig: Rig) -> dict[str, int]:
    query = """SELECT relname, pg_total_relation_size(oid) FROM pg_class
               WHERE relnamespace = 'hookline_internal'::regnamespace AND relkind = 'r'"""
    return dict(rig.db.rows(query))


def storage(rig: Rig) -> Result:
    """WAL and disk for each event that is delivered at its first attempt."""
    group, messages = rig.group("bulk", rig.nginx()), rig.scaled(BACKLOG)
    empty = _table_bytes(rig)
    rig.db.call("pause")
    positions: list[int] = []

    def mark() -> None:
        positions.append(int(rig.db.value("SELECT pg_current_wal_insert_lsn() - '0/0'")))

    mark()
    rig.send(group, messages)
    mark()
    rig.db.call("resume")
    rig.wait_delivered(group, messages)
    rig.db.execute("VACUUM")
    mark()
    sizes = rig.db.column("SELECT DISTINCT octet_length(body) FROM hookline.messages")
    check(sizes == [BODY_BYTES], f"bodies have {sizes} bytes")

    grown = {table: size - empty[table] for table, size in _table_bytes(rig).items()}
    totals = {
        "WAL of the send": positions[1] - positions[0],
        "WAL of the delivery and a vacuum": positions[2] - positions[1],
        "disk for the message, with indexes": grown.pop("messages"),
        "disk for the delivery's history, with indexes": grown.pop("history"),
        "disk while it waits, used again afterwards": sum(grown.values()),
    }
    return Result(
        f"messages = {messages:,} in one transaction, to nginx; no checkpoint, so hardly any full-page images",
        [Figure(name, total / messages, "bytes") for name, total in totals.items()],
    )
