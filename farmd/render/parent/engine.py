"""Renders shots, by priority and then in the order in which they came.

`farmd render` gives it one shot, and a user's runner many. All decisions are made on the thread that calls
`run`. Workers, image checks, signals and other threads only post functions to its queue.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast

from farmd.render import outputs
from farmd.render.checker import Checker, Verdict
from farmd.render.parent.daemon_link import DaemonLink
from farmd.render.parent.dispatcher import Dispatcher
from farmd.render.parent.ending import Endings
from farmd.render.parent.events import Listener, ShotState
from farmd.render.parent.progress import Services
from farmd.render.parent.workers import Workers
from farmd.render.shot import Shot
from farmd.wrapper.reporter import say

_TICK_S = 0.25
_TERMINATED = 128 + signal.SIGTERM
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class _Audience:
    """Passes each call on to every listener. One that raises must not cost a running frame."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._broken: set[tuple[int, str]] = set()

    def __getattr__(self, method: str) -> Callable[..., None]:
        return partial(self._tell, method)

    def _tell(self, method: str, *arguments: Any) -> None:
        for listener in self._listeners:
            try:
                getattr(listener, method)(*arguments)
            except Exception as error:
                if (id(listener), method) not in self._broken:
                    self._broken.add((id(listener), method))
                    say(f"warning: {type(listener).__name__}.{method} failed; frames go on: {error!r}")


class Engine:
    """Every method but `run` may be called from any thread, returns at once, and ignores an unknown id."""

    def __init__(self, listeners: Sequence[Listener] = ()) -> None:
        self.shots: dict[str, Dispatcher] = {}  # in the order of their coming; only for listeners to read
        self._listener = Endings(cast(Listener, _Audience(listeners)))
        self._posted: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._postponed: list[Callable[[], None]] = []
        self._checker: Checker[Callable[[Verdict], None]] = Checker(self._on_verdict)
        self._links: dict[str, DaemonLink] = {}
        self._signals: list[int] = []
        self._stop_status: int | None = None

    def _on_verdict(self, then: Callable[[Verdict], None], verdict: Verdict) -> None:
        """On the checker's thread, where waiting for the disk holds up no card."""
        if not verdict.failure:
            outputs.flush_files([file.path for file in verdict.files])
        self._posted.put(partial(then, verdict))

    def _post(self, shot_id: str, action: Callable[[Dispatcher], None]) -> None:
        self._posted.put(lambda: action(self.shots[shot_id]) if shot_id in self.shots else None)

    def _add(self, shot: Shot, priority: int | None, paused: bool) -> None:
        if shot.id in self.shots or shot.id in self._listener.pending or self._stop_status is not None:
            return
        if shot.url not in self._links:
            self._links[shot.url] = DaemonLink(shot.url)
        services = Services(self._listener, self._checker, self._links[shot.url])
        priority = shot.priority if priority is None else priority
        self.shots[shot.id] = Dispatcher(shot, services, self._posted.put, priority)
        if paused:
            self.shots[shot.id].pause()

    def add(self, shot: Shot, priority: int | None = None, paused: bool = False) -> None:
        self._posted.put(partial(self._add, shot, priority, paused))

    def pause(self, shot_id: str) -> None:
        """Running frames finish, and no more start."""
        self._post(shot_id, Dispatcher.pause)

    def resume(self, shot_id: str) -> None:
        self._post(shot_id, Dispatcher.resume)

    def cancel(self, shot_id: str) -> None:
        """Running frames are stopped. Finished pictures stay."""
        self._post(shot_id, lambda shot: shot.cancel(_TERMINATED))
        self._posted.put(partial(self._listener.cancel, shot_id, _TERMINATED))

    def set_priority(self, shot_id: str, priority: int) -> None:
        self._post(shot_id, lambda shot: setattr(shot, "priority", priority))

    def _redo(self, shot: Shot, frames: list[int] | None, priority: int | None) -> None:
        if shot.id in self.shots and self.shots[shot.id].end:  # it is added anew once it has ended
            self._postponed.append(partial(self._redo, shot, frames, priority))
            return
        self._listener.drop(shot.id)
        self._add(shot, priority, paused=False)
        if shot.id in self.shots:
            self.shots[shot.id].redo(frames)

    def redo(self, shot: Shot, frames: Iterable[int] | None = None, priority: int | None = None) -> None:
        """Render these frames again, or else the failed ones. A stored shot that has ended is added again."""
        self._posted.put(partial(self._redo, shot, None if frames is None else list(frames), priority))

    def _stop(self, status: int) -> None:
        if self._stop_status is None:
            self._stop_status = status
            for each in self.shots.values():
                each.stop(None if each.shot.stored else ShotState.CANCELLED, status)

    def stop(self, status: int = _TERMINATED) -> None:
        """Stop the running frames, and make `run` return. Stored shots go on at the next start."""
        self._posted.put(partial(self._stop, status))

    @property
    def idle(self) -> bool:
        """No shot has anything to do. Paused ones do not count."""
        resting = (each.status for each in list(self.shots.values()))
        is_resting = all(each.state == ShotState.PAUSED and not each.frames_rendering for each in resting)
        return is_resting and self._posted.empty() and not (self._postponed or self._listener.is_busy)

    def _note_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        self._posted.put(self._obey_signals)

    def _obey_signals(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            if self._stop_status is None:
                for each in self.shots.values():
                    if not each.shot.stored:
                        self._listener.message(
                            each.shot, "stopping; Ctrl+C again kills the renderers at once", True
                        )
                self._stop(128 + number)
            elif number == signal.SIGINT:
                for each in self.shots.values():
                    each.kill()

    def run(self, forever: bool = False) -> int | None:
        """Call on the main thread. Gives None once no shot is left, or else the status of the stop."""
        numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
        heeded = (number for number in numbers if signal.getsignal(number) != signal.SIG_IGN)
        handlers = {number: signal.signal(number, self._note_signal) for number in heeded}
        try:
            tick_at = time.monotonic()
            while self.shots or not self._posted.empty() or self._waits(forever):
                self._run_posted(tick_at - time.monotonic())
                if (now := time.monotonic()) >= tick_at:
                    self._tick(now)
                    tick_at = time.monotonic() + _TICK_S
                self._step()
            self._listener.stop(self._stop_status or _TERMINATED)
            return self._stop_status
        finally:
            self._checker.close()
            for link in self._links.values():
                link.close()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _waits(self, forever: bool) -> bool:
        return self._stop_status is None and (forever or self._listener.is_busy)

    def _run_posted(self, wait_s: float) -> None:
        with contextlib.suppress(Empty):
            first = self._posted.get(timeout=max(wait_s, 0))
            for action in (first, *(self._posted.get_nowait() for _ in range(self._posted.qsize()))):
                self._obey_signals()  # first, since a renderer that got the signal too may exit with 0
                action()

    def _tick(self, now: float) -> None:
        for each in self.shots.values():
            each.tick(now)
        self._listener.tick(self)

    def _step(self) -> None:
        claims: dict[str, Workers] = {}
        in_turn = sorted(self.shots.values(), key=lambda each: -each.priority)
        for each in in_turn:
            each.dispatch(claims, time.monotonic())
        for each in in_turn:  # afterwards, so that no card waits for the record's disk
            each.report(time.monotonic())
            if each.is_over:
                del self.shots[each.shot.id]
                while self._postponed:
                    self._posted.put(self._postponed.pop(0))
