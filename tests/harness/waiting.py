"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str = "the condition", timeout: float = 20) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def holds_for(condition: Callable[[], object], what: str = "the condition", seconds: float = 0.5) -> None:
    """Checks that something stays true, where no later event can prove that it did."""
    deadline = time.monotonic() + seconds
    while True:
        if not condition():
            raise AssertionError(f"{what} stopped holding")
        if time.monotonic() > deadline:
            return
        time.sleep(0.02)
