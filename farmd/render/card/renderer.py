"""One renderer process under a card worker: cold for one item, or warm and fed one frame after another."""

import re
import threading
import time
from collections.abc import Callable

from farmd.protocol import READY_LINE
from farmd.render.card.growth import Growth
from farmd.render.card.pacing import Start
from farmd.render.card.watched_try import WatchedTry
from farmd.wrapper.command import Command, StallDetector

_WORD = READY_LINE.encode()
# Only a whole line is the signal. A sender may put a newline first, so an empty line before it is dropped.
_READY = re.compile(rb"(?:(?<=\n)\r?\n|(?<=[\r\n]))%b(?:\r\n|[\r\n])" % _WORD)
_IN_A_LINE = re.compile(rb"[^\r\n]%b" % _WORD)
_BEGINNINGS = [_WORD[:end] for end in range(len(_WORD), -1, -1)]
# When the user is told of a missing signal: after this long with nothing to do, or this long a load.
_IDLE_S, _LONG_LOAD_S = 10, 300
_KEPT_BYTES = 1 << 20  # of what a warm renderer prints while it has no frame


class Renderer:
    """`hear` runs on the command's thread, and all else on the main one."""

    command: Command

    def __init__(self, number: int, is_warm: bool, wake: Callable[[], None]) -> None:
        self.number, self.is_warm = number, is_warm
        self.current: WatchedTry | None = None
        self.is_ready = False  # it has said so, and has had no frame since
        self.is_leaving = self.was_fed = False
        self.started_s = time.monotonic()
        self.load_s: float | None = None
        self.pids: list[int] = []  # as of its last frame's start
        self.passed_over = 0  # the frames that others were given since its last
        self.scene: object = None  # which version of the scene it loaded
        self.ram_growth, self.card_growth = Growth(), Growth()
        self._wake, self._lock = wake, threading.Lock()
        self._between_frames = self._tail = b""
        self._last_byte = b"\n"  # before the tail
        self._has_word_in_a_line = False  # since it was last ready
        self._idleness = StallDetector(_IDLE_S, lambda: self.command.activity(), self.started_s)

    @property
    def is_idle(self) -> bool:
        return self.is_ready and self.current is None and self.load_s is not None and not self.is_leaving

    @property
    def start(self) -> Start | None:
        return self.current.start if self.current else None

    @property
    def may_have_missed_signal(self) -> bool:
        """If so, it may be waiting for a frame, while we wait for its signal."""
        return self.is_warm and not self.is_ready and (self.load_s is None or self._has_word_in_a_line)

    def is_overdue(self) -> bool:
        now_s = time.monotonic()
        self._idleness.look(now_s)
        return self._idleness.stalled or (self.load_s is None and now_s > self.started_s + _LONG_LOAD_S)

    def _keep(self, chunk: bytes) -> None:
        if self.current and not self.is_ready:
            self.current.hear(chunk)
        else:
            self._between_frames = (self._between_frames + chunk)[-_KEPT_BYTES:]

    def hear(self, chunk: bytes) -> None:
        with self._lock:
            if not self.is_warm:
                self._keep(chunk)
                return
            self._idleness.saw_life(time.monotonic())
            text, start = self._last_byte + self._tail + chunk, 1
            self._has_word_in_a_line |= bool(_IN_A_LINE.search(text))
            if ready := _READY.search(text):
                self._keep(text[start : ready.start()])
                self.is_ready, self._has_word_in_a_line, start = True, False, ready.end()
            # What may be the start of the word waits for the next chunk.
            self._tail = next(filter(text[start:].endswith, _BEGINNINGS))
            text = text.removesuffix(self._tail)
            self._keep(text[start:])
            self._last_byte = text[-1:]
        if ready:
            self._wake()

    def take_output(self) -> bytes:
        """What it printed while it loaded, or since its last frame."""
        with self._lock:
            output, self._between_frames = self._between_frames, b""
        return output

    def feed(self, watched: WatchedTry) -> None:
        """Give a warm renderer its next frame. The first frame's log also gets the lines of the load."""
        watched.hear(self.take_output())
        watched.is_first = not self.was_fed
        with self._lock:
            self.current, self.is_ready, self.was_fed = watched, False, True
        self.command.send(f"{watched.item.frames[0]}\n".encode())
        self.pids = self.command.pids()  # the search reads every process, so the card must not wait for it

    def take_try(self) -> WatchedTry | None:
        with self._lock:
            self._keep(self._tail)
            watched, self.current, self._tail = self.current, None, b""
        return watched
