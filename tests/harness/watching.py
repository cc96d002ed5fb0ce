"""What a server's processes cost, how long things take, and what the workers log."""

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from .cluster import Cluster

_COMPLAINT = re.compile(
    r"\] hookline (worker|launcher) .*(LOG|WARNING|ERROR|FATAL):|\"hookline .* exited with exit code"
)


def complaints(cluster: Cluster, since: int = 0) -> list[str]:
    """What workers and the launcher logged, and their exits with an error. When all is well they are silent."""
    return [line for line in cluster.log(since).splitlines() if _COMPLAINT.search(line)]


def cpu_seconds(pid: int) -> float:
    """Of all threads. The scheduler counts nanoseconds, where psutil counts ticks of 10 ms."""
    return sum(int(stat.read_text().split()[0]) for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def private_bytes(pid: int) -> int:
    """Resident memory without the shared buffers that the process has touched."""
    memory = psutil.Process(pid).memory_info()
    return int(memory.rss - memory.shared)


def has_exited(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    started = time.monotonic()
    yield
    elapsed = time.monotonic() - started
    assert elapsed < seconds, f"took {elapsed:.1f} s, and the limit is {seconds} s"
