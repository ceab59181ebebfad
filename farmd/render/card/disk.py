"""Keeps a share that has stopped answering from holding up the guardian, and so the card."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

_PATIENCE_S = 5
_MOST_BEHIND = 2000  # calls; later ones are dropped, so a log keeps at most 128 MiB waiting

_T = TypeVar("_T")


class Disk:
    """Makes calls in order, on a thread of its own."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._late: list[Future[Any]] = []

    @property
    def is_stuck(self) -> bool:
        return any(not call.done() for call in self._late[-1:])

    def call(self, step: Callable[[], _T]) -> _T | None:
        """None if it takes too long. Later calls then wait for nothing, until the disk has caught up."""
        if self.is_stuck:
            if len(self._late) < _MOST_BEHIND:
                self._late.append(self._thread.submit(step))
            return None
        call = self._thread.submit(step)
        self._late = list(wait([call], _PATIENCE_S).not_done)
        return call.result() if call.done() else None
