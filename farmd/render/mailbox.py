"""How other threads reach the one thread that makes a process's decisions."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Value = TypeVar("Value")


class Mailbox:
    def __init__(self) -> None:
        self._posted: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        """From any thread, or from a signal's handler."""
        self._posted.put(partial(action, *arguments))

    def wake(self) -> None:
        self.post(lambda: None)

    def take(self, wait_s: float) -> Iterator[Callable[[], object]]:
        """What has been posted, after waiting that long for the first."""
        with contextlib.suppress(Empty):
            yield self._posted.get(timeout=max(wait_s, 0))
            for _ in range(self._posted.qsize()):
                yield self._posted.get_nowait()

    def in_background(self, work: Callable[[], Value], then: Callable[["Future[Value]"], object]) -> None:
        """For whatever may hang. Unlike an executor's, this thread does not keep the process alive."""

        def run() -> None:
            future: Future[Value] = Future()
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self.post(then, future)

        threading.Thread(target=run, daemon=True).start()
