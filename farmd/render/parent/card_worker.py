"""The parent's handle on a card worker: the process that holds one lease after another for a shot."""

import contextlib
import threading
from collections.abc import Callable, Mapping

from farmd.host.supervision import STOP_SIGNAL
from farmd.render import channel
from farmd.render.messages import Assignment, Event, Finish, Gone, Order


class CardWorker:
    """Calls `put(worker, event)` from a thread. Create it on the main thread, whose death ends it.

    Raises OSError if the process cannot be started.
    """

    def __init__(
        self,
        put: Callable[["CardWorker", Event], object],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        umask: int = -1,
    ) -> None:
        self._process = channel.start_helper("farmd.render.card.serving", env, cwd, umask=umask)
        threading.Thread(target=self._listen, args=(put,), daemon=True).start()

    def _listen(self, put: Callable[["CardWorker", Event], object]) -> None:
        assert self._process.stdout
        # The pipe closes only once the worker's guardian has swept the renderers and ended too.
        with self._process.stdout as events:
            for event in channel.receive(events):
                put(self, event)
        self.close()
        put(self, Gone(self._process.wait()))

    def _send(self, message: Order | Assignment | Finish) -> None:
        assert self._process.stdin
        channel.send(self._process.stdin, message)

    def ask(self, order: Order) -> None:
        self._send(order)

    def give(self, piece: Assignment) -> None:
        self._send(piece)

    def finish(self) -> None:
        self._send(Finish())

    def close(self) -> None:
        """As `finish`, and then the process ends."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def ask_to_stop(self) -> None:
        try:
            self._process.send_signal(STOP_SIGNAL)
        except OSError:  # Windows can only ask through a console
            self.kill()

    def kill(self) -> None:
        self._process.kill()
