"""What it costs to watch Hookline, and to keep its tables from growing."""

import contextlib
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.harness import Database, Hang, Receiver, free_port, wait_for
from tests.harness.history import write_history

from .growth import fill_history
from .measure import Figure, Result, compared
from .rig import BACKLOG, DATA, Rig, check

SCRAPES = 50
STEADY_RATE = 1000
STEADY_PERIODS = 10
SIZE = """
    SELECT sum(pg_total_relation_size(oid))::float8 / 1e6 FROM pg_class
    WHERE relnamespace = 'hookline_internal'::regnamespace AND relkind = 'r'"""


def _metric(db: Database, name: str) -> float:
    lines = db.call("metrics").splitlines()
    return sum(float(line.split(" ")[1]) for line in lines if line.startswith(f"hookline_{name}"))


def _scrape_figures(rig: Rig, name: str) -> list[Figure]:
    address, times = f"127.0.0.1:{free_port()}", []
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with rig.cluster.reloaded({"hookline.metrics_listen": address, "hookline.listen_database": rig.db.name}):
        wait_for(lambda: rig.db.health()["metrics_port"].ok, "the metrics port to open")
        for _ in range(SCRAPES):
            started = time.monotonic()
            with opener.open(f"http://{address}/metrics") as response:
                check(b"hookline_oldest_due_seconds" in response.read(), "a scrape has no metrics")
            times.append((time.monotonic() - started) * 1000)
    figures = {"first": times[0], "median": statistics.median(times), "worst of the rest": max(times[1:])}
    return [Figure(f"{name}: scrape, {which}", value, "ms", 1) for which, value in figures.items()]


def scrape(rig: Rig) -> Result:
    """A scrape of /metrics with 10 million rows of history, and then with a long queue too."""
    endpoints, history_each, dead, held = rig.scaled(10_000), 1000, rig.scaled(100_000), rig.scaled(500_000)
    figures = _scrape_figures(rig, "empty")
    group = fill_history(rig, rig.nginx(), endpoints, history_each)
    figures += _scrape_figures(rig, "history")

    write_history(rig.db, rig.db.value("SELECT min(id) FROM hookline.endpoints"), dead, status="'dead'::text")
    rig.db.execute("SELECT hookline.pause_endpoint(id) FROM hookline.endpoints")
    rig.send(group, held)
    rig.wait_fanned_out()
    rig.db.call("pause")
    rig.send(group, held)
    figures += _scrape_figures(rig, "and queues")
    for name, exact in {"queue_undispatched": held, "queue_held": held, "queue_dead": dead}.items():
        figures.append(Figure(f"  ratio of {name} to the exact count", _metric(rig.db, name) / exact, decimals=2))
    return Result(
        f"history = {endpoints * history_each:,} without their messages, endpoints = {endpoints:,}; "
        f"then {dead:,} dead, {held:,} held and {held:,} undispatched; {SCRAPES} scrapes each",
        figures,
    )


def retention(rig: Rig) -> Result:
    """Disk use under steady sends, for ten times as long as the retention."""
    period = rig.scaled(60, least=2)
    # At full scale, this is the default.
    rig.cluster.reload({"autovacuum_naptime": f"{period}s"})
    rig.db.configure(retention=f"{period}s")
    group, sizes = rig.group("bulk", rig.nginx()), []
    options = (f"--rate={STEADY_RATE}", f"--time={period * STEADY_PERIODS}")
    with ThreadPoolExecutor() as pool:
        sending, started = pool.submit(rig.pgbench, rig.db, group.pgbench_send, 8, *options), time.monotonic()
        for number in range(1, STEADY_PERIODS + 1):
            time.sleep(max(0, started + number * period - time.monotonic()))
            sizes.append(Figure(f"size after {number * period} s", rig.db.value(SIZE), "MB", 1))
    rig.db.wait_drained()
    sent = int(_metric(rig.db, "messages_dispatched_total"))
    wait_for(lambda: len(group.receiver.read(group.prefix)) >= sent > 0, "every message to arrive")
    return Result(
        f"pgbench at {STEADY_RATE:,} a second, to nginx, autovacuum_naptime = {period}s",
        [
            Figure("sends", sending.result(), "/s"),
            *sizes,
            Figure("ratio of the last size to that at half time", sizes[-1].value / sizes[4].value, decimals=2),
        ],
    )


def prune(rig: Rig) -> Result:
    """Latency while retention deletes a million old messages with their history."""
    old, sends, recorder = rig.scaled(1_000_000), rig.scaled(1000, least=20), rig.recorder()
    endpoint = rig.db.create_endpoint(f"{recorder.origin}/fast/old", "old")
    write_history(rig.db, endpoint.id, old, at="now() - interval '10 days'", data=f"'{DATA}'::json")
    rig.db.execute("VACUUM ANALYZE")
    rig.db.execute("CHECKPOINT")
    quiet = rig.latency(rig.group("fast/quiet", recorder), sends)
    group = rig.group("fast/beside", recorder)
    newest = rig.db.value("SELECT max(id) FROM hookline.messages WHERE tenant_id = 'old'")

    def wait_pruned(db: Database) -> float:
        while db.rows("SELECT FROM hookline.messages WHERE id = %s", [newest]):
            time.sleep(0.1)
        return time.monotonic()

    with ThreadPoolExecutor() as pool:
        started = time.monotonic()
        rig.db.configure(retention="1 day")
        pruned = pool.submit(wait_pruned, rig.db.session())
        beside = rig.latency(group, sends, warm_up=0)
        sending = time.monotonic() - started
    seconds = pruned.result() - started
    check(not rig.db.rows("SELECT FROM hookline.attempts WHERE tenant_id = 'old' LIMIT 1"), "old attempts are left")
    return Result(
        f"old messages = {old:,}, with an attempt each; {sends:,} sends beside the pass",
        [
            Figure("messages pruned", old / seconds, "/s"),
            Figure("share of the sends that ran beside it", min(1, seconds / sending), decimals=2),
            *compared(beside, quiet, "before the pass"),
        ],
    )


def tracing(rig: Rig) -> Result:
    """Drain with a collector that answers, one that hangs and one that is down."""
    messages, rates = rig.scaled(BACKLOG), []
    with contextlib.closing(Receiver()) as hanging:
        hanging.script("*", Hang())
        collectors = {
            "no tracing": None,
            "a collector that answers": rig.nginx().origin,
            "a collector that hangs": hanging.url(),
            "a collector that is down": f"http://127.0.0.1:{free_port()}",
        }
        for name, url in collectors.items():
            rig.cluster.reload({"hookline.otlp_endpoint": url})
            rig.start_over()
            rates.append(Figure(name, rig.drain_rate(rig.group("bulk", rig.nginx()), messages), "/s"))
        check(hanging.count() > 0, "no spans were exported")
    ratios = [Figure("  ratio to no tracing", rate.value / rates[0].value, decimals=2) for rate in rates[1:]]
    return Result(
        f"{messages:,} messages to nginx",
        [rates[0], *(figure for pair in zip(rates[1:], ratios, strict=True) for figure in pair)],
    )
