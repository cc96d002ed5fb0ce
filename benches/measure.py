"""Figures, and ways to take them that do not depend on what sends the webhooks."""

import contextlib
import math
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import Database
from tests.harness.watching import cpu_seconds, private_bytes

from .receivers import Arrival

SENDS_PER_SECOND = 100


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    decimals: int = 0


class Result(NamedTuple):
    load: str
    figures: list[Figure]


class Commit(NamedTuple):
    message_id: str
    began_at: float


def compared(ours: list[Figure], others: list[Figure], other_name: str) -> list[Figure]:
    """Each of our figures, then its counterpart, then ours divided by that."""
    figures = []
    for our, other in zip(ours, others, strict=True):
        ratio = our.value / other.value if other.value else math.inf
        figures += [our, other._replace(name=f"  {other_name}"), Figure(f"  ratio to {other_name}", ratio, decimals=2)]
    return figures


def server_cpu_seconds(postmaster: int, but_for: int) -> float:
    """Of all the server's processes except one, also those that have ended."""
    while True:
        server = psutil.Process(postmaster)
        pids = {child.pid for child in server.children()}
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            times = server.cpu_times()
            living = sum(cpu_seconds(pid) for pid in pids - {but_for} | {postmaster})
            # One that ended meanwhile would count twice, or not at all.
            if pids == {child.pid for child in server.children()}:
                return float(living + times.children_user + times.children_system)


def rate_since(started: float, arrivals: list[Arrival]) -> float:
    return len(arrivals) / (max(arrival.at for arrival in arrivals) - started)


def _at_rate(count: int, rate: int) -> Iterator[float]:
    started = time.monotonic()
    for index in range(count):
        time.sleep(max(0, started + index / rate - time.monotonic()))
        yield time.time()


def timed_sends(db: Database, query: str, params: list[str], count: int, rate: int = SENDS_PER_SECOND) -> list[Commit]:
    """Runs a query that returns a message's id at a steady rate, a transaction each."""
    commits = []
    for _ in _at_rate(count, rate):
        with db.connection.transaction():
            commits.append(Commit(str(db.value(query, params)), time.time()))
    return commits


def timed_statements(db: Database, query: str, params: list[str], count: int) -> list[Commit]:
    """The same with one round trip for each, which takes less of the cores. The times then include the send."""
    return [Commit(str(db.value(query, params)), began_at) for began_at in _at_rate(count, SENDS_PER_SECOND)]


def latency_figures(commits: list[Commit], arrivals: list[Arrival]) -> list[Figure]:
    """From before the COMMIT, so with its flush to disk, until the receiver has read the request."""
    arrived = {arrival.message_id: arrival.at for arrival in arrivals}
    waits = sorted((arrived[commit.message_id] - commit.began_at) * 1000 for commit in commits)
    figures = {"median": statistics.median(waits), "p99": waits[math.ceil(len(waits) * 0.99) - 1], "worst": waits[-1]}
    return [Figure(f"COMMIT to receiver, {name}", value, "ms", 2) for name, value in figures.items()]


@contextlib.contextmanager
def peak_memory(
    pid: int, name: str, figures: list[Figure], of_children: bool = False, gap: float = 0.01
) -> Iterator[None]:
    """Adds the most private memory that the process, or any one of its children, had during the block."""
    done = threading.Event()

    def watch() -> int:
        peak = 0
        while True:
            # Whatever has just exited has no memory.
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                # psutil would read about every process of the machine to find these.
                pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if of_children else [pid]
                peak = max([peak, *(private_bytes(int(each)) for each in pids)])
            if done.wait(0.05 if of_children else gap):
                return peak

    with ThreadPoolExecutor() as pool:
        peak = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
    figures.append(Figure(f"peak while {name}", peak.result() / 1e6, "MB", 1))
