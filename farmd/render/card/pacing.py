"""Pacing: how many renderers share a card, and when each starts its next frame. Pure: time is an argument.

A frame is first prepared on the CPU and then rendered on the card. Renderers that start together prepare
together and then fight for the card, which is slower than one at a time. So starts are spaced by the time
that the card needs for one frame: the next frame is then prepared just as the card comes free.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MOST_AUTOMATIC = 6
# On a card that is never idle, frames may have piled up. Only a wider gap parts them.
_FULL_LOAD = 0.97
# With no load figure, starts are spread evenly. The margin keeps the spacing itself from slowing them.
_EVEN_SHARE = 0.8
# A renderer is added below these loads. Several leave gaps by chance, which one more would not fill. And a
# first frame also loads kernels and textures.
_ADD_BELOW_LONE_LOAD, _ADD_BELOW_LOAD, _ADD_BELOW_FIRST_LOAD = 0.94, 0.88, 0.8
# Of a gap. A frame goes before one that has started only with this lead, or the two would share the card.
_LEAST_LEAD = 0.5
_UNUSED_LOAD = 0.02
_MEMORY_MARGIN = 1.15
# A renderer that gets only this share of the cores that it could use is slower, but still fills idle time.
_LEAST_CORE_SHARE = 0.25
_LEAST_GAIN = 1.02
_RECENT_FRAMES = 3
_FRAMES_EACH = 3  # fewer do not repay a new renderer's start
_LEAST_MEASURED_S = 1  # the driver's load figure is itself a mean over up to a second
_FIRST_PAUSE_FRAMES = 24  # before another try at a number that did not help; it doubles each time


class Mark(NamedTuple):
    """A moment, with running sums: of `measured_s` seconds so far, the card worked for `busy_s`."""

    at_s: float
    busy_s: float
    measured_s: float

    def load_since(self, earlier: "Mark") -> float | None:
        """None if the driver gave no figure for most of that time."""
        measured_s = self.measured_s - earlier.measured_s
        if measured_s <= (self.at_s - earlier.at_s) / 2:
            return None
        return (self.busy_s - earlier.busy_s) / measured_s


class Start(NamedTuple):
    """A warm renderer's first frame reaches the card late, since it also loads kernels and textures."""

    at_s: float
    is_first: bool = False


@dataclass(frozen=True)
class Room:
    """What one renderer takes, and what is free for more of them on this card."""

    vram_mib: float
    free_vram_mib: float
    ram_mib: float
    free_ram_mib: float
    cores: float
    free_cores: float
    frames_left: int

    def __str__(self) -> str:
        return (
            f"a renderer takes {self.vram_mib:.0f} MiB of the card ({self.free_vram_mib:.0f} free), "
            f"{self.ram_mib:.0f} MiB of RAM ({self.free_ram_mib:.0f} free) "
            f"and {self.cores:.1f} cores ({self.free_cores:.1f} free); {self.frames_left} frames are left"
        )

    def fits(self, count: int) -> dict[str, int]:
        """How many renderers each resource allows beside the `count` that there are."""
        return {
            "the card's memory": int(self.free_vram_mib / max(self.vram_mib * _MEMORY_MARGIN, 1)),
            "RAM": int(self.free_ram_mib / max(self.ram_mib * _MEMORY_MARGIN, 1)),
            "the frames left": self.frames_left // _FRAMES_EACH + 1 - count,
            "the cores": math.ceil(self.free_cores / max(self.cores, 0.01) - _LEAST_CORE_SHARE),
        }


class Decision(NamedTuple):
    changed: bool
    why: str


class _Trial(NamedTuple):
    """The state before renderers were added, to judge them by and to go back to."""

    renderers: int
    frame_s: float


class Pacing:
    """`count` is the number of renderers that should be on the card. With `fixed` None, it finds the best."""

    def __init__(self, fixed: int | None) -> None:
        self.count = fixed or 1
        self.is_automatic = fixed is None
        self._most = fixed or MOST_AUTOMATIC
        self._first_s = math.inf  # the shortest first frame of any renderer
        self._marks: deque[Mark] = deque(maxlen=2 * (fixed or MOST_AUTOMATIC) + 1)
        self._durations_s: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._card_s = 0.0  # for one frame
        self._frames = 0
        self._window: tuple[Mark, int] | None = None  # where the present measurement began
        self._settled_at = 0  # frames before this one still feel the last change
        self._trial: _Trial | None = None
        self._no_adding_before = 0
        self._pause_frames = _FIRST_PAUSE_FRAMES

    @property
    def gap_s(self) -> float:
        """The least time between two frames' starts on the card."""
        shortest_s = min(self._durations_s, default=self._first_s)
        return 0 if shortest_s == math.inf else max(self._card_s, _EVEN_SHARE * shortest_s / self.count)

    def _measure_card(self, now: Mark) -> None:
        """Over whole rounds, since frames that share the card end in bursts.

        They all come after the last change of the number. Across one, work on frames that have not ended yet
        would count for those that have.
        """
        self._marks.append(now)
        if frames := min((len(self._marks) - 1) // self.count, 2) * self.count:
            first = self._marks[-1 - frames]
            load = now.load_since(first) or 0
            self._card_s = load * (now.at_s - first.at_s) / frames / (_FULL_LOAD if load > _FULL_LOAD else 1)

    def _delay_s(self, start: Start) -> float:
        """Nothing is guessed. Frames that meet on the card end together, and then leave it idle together."""
        if not (start.is_first and self._durations_s) or self._first_s == math.inf:
            return 0
        return max(self._first_s - min(self._durations_s), 0)

    def wait_s(self, wanted: Start, running: Sequence[Start]) -> float:
        """How long until that frame may start beside the others. An idle card is never kept waiting."""
        if len(running) >= self.count:
            return math.inf
        # Each frame ahead of it in the card's queue takes one gap.
        arrives_s = free_s = wanted.at_s + self._delay_s(wanted)
        queue_s = -math.inf
        for other_s in sorted(start.at_s + self._delay_s(start) for start in running):
            if other_s <= free_s + _LEAST_LEAD * self.gap_s:
                queue_s = max(queue_s, other_s) + self.gap_s
                free_s = max(free_s, queue_s)
        return free_s - arrives_s

    def started(self, now: Mark, running: int) -> None:
        if self.count == 1 and not self._marks:
            self._marks.append(now)
        if self.count == 1 and not running and (self._window is None or self._window[1] == self._frames):
            self._window = now, self._frames  # a lone frame is measured without any wait before it

    def rendered(
        self, now: Mark, duration_s: float, room: Room, is_first: bool = False, is_one_starting: bool = False
    ) -> Decision | None:
        """Note a good frame. Returns what was decided, whenever a measurement is complete."""
        self._frames += 1
        self._measure_card(now)
        if is_first:
            self._first_s = min(self._first_s, duration_s)
        else:
            self._durations_s.append(duration_s)
        if self._frames == 2 and self._trial:
            # The second frame is the first without the start-up work, so it is the fairer one to beat.
            self._trial = self._trial._replace(frame_s=min(self._trial.frame_s, duration_s))
        if not self.is_automatic or self._frames < self._settled_at:
            return None
        # A new renderer's start would count against the measurement.
        if self._window is None or ((is_first or is_one_starting) and self.count > 1):
            self._window = now, self._frames
        since, frames = self._window[0], self._frames - self._window[1]
        if frames < (1 if self.count == 1 else 2 * self.count) or now.at_s - since.at_s < _LEAST_MEASURED_S:
            return None
        self._window = now, self._frames
        frame_s, load = (now.at_s - since.at_s) / frames, now.load_since(since)
        return self._judge(frame_s) or self._add(frame_s, load, room)

    def _change(self, count: int) -> None:
        self._settled_at = self._frames + (max(count, self.count) if count > 1 else 0)
        self.count, self._window = count, None
        self._marks.clear()

    def _pause_adding(self) -> None:
        self._no_adding_before = self._frames + self._pause_frames
        self._pause_frames *= 2

    def _judge(self, frame_s: float) -> Decision | None:
        trial, self._trial = self._trial, None
        if trial is None or frame_s * _LEAST_GAIN < trial.frame_s:
            return None
        pace = f"a frame every {frame_s:.1f} s, against {trial.frame_s:.1f} s before"
        why = f"{self.count} renderers made {pace}"
        self._change(trial.renderers)
        self._pause_adding()  # not for good: the frames may just have become heavier
        return Decision(True, why)

    def _add(self, frame_s: float, load: float | None, room: Room) -> Decision:
        if load is None:
            return Decision(False, "the driver gives no load figure")
        facts = f"the card was {load:.0%} busy, at a frame every {frame_s:.1f} s"
        later_below = _ADD_BELOW_LONE_LOAD if self.count == 1 else _ADD_BELOW_LOAD
        add_below = _ADD_BELOW_FIRST_LOAD if self._frames == 1 else later_below
        if not _UNUSED_LOAD < load < add_below or self._frames < self._no_adding_before:
            return Decision(False, facts)
        wanted = min(math.ceil(self.count / load), self._most) - self.count
        limit, fitting = min(room.fits(self.count).items(), key=lambda item: item[1])
        if fitting < wanted:
            facts += f"; {limit} allowed {max(fitting, 0) or 'no'} more"
        if min(wanted, fitting) <= 0:
            return Decision(False, facts)
        self._trial = _Trial(self.count, frame_s)
        self._change(self.count + min(wanted, fitting))
        return Decision(True, facts)

    def failed(self) -> None:
        """A failed frame took the card's time and gave nothing, so the measurement starts again."""
        self._window, self._card_s = None, 0
        self._marks.clear()
        self._durations_s.clear()
        self._first_s = math.inf

    def drop_idle(self, others: int) -> None:
        """One renderer never gets a frame, because that many others keep the card busy."""
        self.count = min(self.count, others)  # a verdict may have just lowered it for the same renderer
        self._pause_adding()

    def limit(self, most: int) -> None:
        """Never more than this again, as after running out of memory."""
        self._most = max(min(self._most, most), 1)
        if self.count > self._most:
            self._trial = None
            self._change(self._most)
