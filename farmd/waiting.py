"""Waiting for something that sends no signal when it happens."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], limit_s: float, every_s: float = 0.05) -> T:
    """The condition's first true value, or its last one once the time is up. It is asked at least once."""
    deadline = time.monotonic() + limit_s
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(every_s)
    return value
