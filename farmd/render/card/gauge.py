"""Measures what a card's renderers take, and what the machine has left for more of them."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from farmd.host.cores import usable_cores
from farmd.host.memory import free_bytes
from farmd.render.card.pacing import MOST_AUTOMATIC, Mark, Room
from farmd.render.card.renderer import Renderer
from farmd.render.card.watched_try import WatchedTry
from farmd.text import format_memory

_MIB = 1 << 20
_SAMPLE_EVERY_S = 0.5
_FULL_SHARE = 0.95
_LEAST_FREE_CORES = 0.25  # even a busy machine gives a new process this much


def _ram_mib(pids: Sequence[int]) -> float:
    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total / _MIB


def _idle_cores() -> float:
    """Since the last call, among the cores that this process may use."""
    loads = psutil.cpu_percent(percpu=True)
    return sum(1 - loads[cpu] / 100 for cpu in psutil.Process().cpu_affinity() if cpu < len(loads))


class _Stretch(NamedTuple):
    """What the cores did from the end of one frame to that of a later one."""

    seconds: float
    spent_cpu_s: float
    idle_cpu_s: float


class Gauge:
    def __init__(self) -> None:
        self.ram_mib = self._vram_mib = 0.0  # the most that one renderer has used
        self._card_share_mib = 0.0  # the same, if all on the card is ours
        self._total_vram_mib = self._others_vram_mib = self._card_peak_mib = 0.0
        self._first_ram_mib = 0.0  # the most until the first frame ended, so before any leak
        self._most_on_card = 1
        self._busy_s = self._measured_s = 0.0
        self._sampled_s = -math.inf
        self._cpu_s: dict[int, float] = {}  # by renderer, for those that are alive
        self._spent_cpu_s, self._spent_since_s = 0.0, time.monotonic()
        self._stretches: deque[_Stretch] = deque(maxlen=2 * MOST_AUTOMATIC)

    def mark(self) -> Mark:
        return Mark(time.monotonic(), self._busy_s, self._measured_s)

    def read_card(self, lease: Mapping[str, Any], renderers: Sequence[Renderer]) -> None:
        """`lease` is the daemon's last word."""
        self._busy_s = lease.get("busy_s") or self._busy_s
        self._measured_s = lease.get("measured_s") or self._measured_s
        used_mib = lease.get("memory_used_mib") or 0
        self._total_vram_mib = lease.get("memory_total_mib") or self._total_vram_mib
        self._most_on_card = max(self._most_on_card, len(renderers))  # one that loads may be there too
        self._card_peak_mib = max(self._card_peak_mib, used_mib)
        self._card_share_mib = max(self._card_share_mib, self._card_peak_mib / self._most_on_card)
        # The receipt leaves out what other programs hold. It has no figure until a renderer is on the card.
        if own_mib := (lease.get("receipt") or {}).get("peak_memory_mib"):
            self._others_vram_mib = max(self._card_peak_mib - own_mib, 0)
            self._vram_mib = max(self._vram_mib, own_mib / self._most_on_card)
        for watched in filter(None, (renderer.current for renderer in renderers)):
            watched.had_company |= len(renderers) > 1
            watched.card_was_full |= used_mib >= _FULL_SHARE * self._total_vram_mib > 0
            watched.card_peak_mib = max(watched.card_peak_mib, used_mib)

    def leak(self, renderer: Renderer, watched: WatchedTry, is_card_shared: bool) -> str | None:
        """Call after each frame. Says which memory keeps growing, if any does."""
        size_mib, self._first_ram_mib = _ram_mib(renderer.pids), self._first_ram_mib or self.ram_mib
        if renderer.ram_growth.keeps_growing(size_mib, free_bytes() / _MIB, self._first_ram_mib):
            return f"its memory keeps growing ({format_memory(round(size_mib))} now)"
        size_mib = watched.card_peak_mib
        is_own = size_mib and not (watched.had_company or is_card_shared)
        # The readings miss a short peak, so one step up proves nothing, however full the card is.
        if is_own and renderer.card_growth.keeps_growing(size_mib, free_mib=math.inf):
            return f"its memory on the card keeps growing ({format_memory(round(size_mib))} now)"
        return None

    def read_renderers(self, renderers: Sequence[Renderer]) -> None:
        if time.monotonic() - self._sampled_s < _SAMPLE_EVERY_S:
            return
        if self._sampled_s == -math.inf:
            _idle_cores()  # the first call only begins the measurement
        self._sampled_s = time.monotonic()
        cpu_s = {renderer.number: renderer.command.activity()[0] for renderer in renderers}
        self._spent_cpu_s += sum(max(cpu_s[number] - self._cpu_s.get(number, 0), 0) for number in cpu_s)
        self._cpu_s = cpu_s
        self.ram_mib = max([self.ram_mib, *(_ram_mib(each.command.pids()) for each in renderers)])

    def read_cores(self) -> None:
        """Call after a frame, since a part of one says little about the cores."""
        passed_s = time.monotonic() - self._spent_since_s
        if passed_s >= 4 * _SAMPLE_EVERY_S or not self._stretches:
            self._stretches.append(_Stretch(passed_s, self._spent_cpu_s, _idle_cores() * passed_s))
            self._spent_cpu_s, self._spent_since_s = 0, time.monotonic()

    def _cores(self, count: int, cards: int) -> tuple[float, float]:
        """For one renderer, and free. Over whole rounds, since frames that denoise together end together."""
        recent = list(self._stretches)[-2 * count :]
        seconds = sum(each.seconds for each in recent) or math.inf
        spent = sum(each.spent_cpu_s for each in recent) / seconds
        idle = sum(each.idle_cpu_s for each in recent) / seconds
        # Under a CPU quota, idle cores are not ours to use.
        return spent / count, max(min(idle / cards, usable_cores() / cards - spent), _LEAST_FREE_CORES)

    def room(self, count: int, frames_left: int, cards: int) -> Room:
        """The shot's other cards want more renderers too, so each gets its share of the machine."""
        vram_mib = self._vram_mib or self._card_share_mib  # if the daemon cannot tell, all counts as ours
        return Room(
            vram_mib,
            self._total_vram_mib - self._others_vram_mib - count * vram_mib,
            self.ram_mib,
            free_bytes() / _MIB / cards,
            *self._cores(count, cards),
            frames_left // cards,
        )
