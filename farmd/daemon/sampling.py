"""When the cards are read, and what happens if the driver stalls, hangs or crashes."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from farmd.core.commands import Changes, DriverFailed, Observe
from farmd.core.eligibility import staleness
from farmd.core.hardware import DriverFault, FaultKind, Snapshot, Xid
from farmd.core.model import NEVER_S
from farmd.daemon.allocator import Allocator
from farmd.gpus.client import Sampler

# Polling wakes a sleeping card, so an idle machine is read seldom. A task that has not been seen on its
# card yet is watched closely, or a short one would come and go unseen. So are a shot's frames, whose
# worker measures the card's idle time.
_IDLE_S, _WORKING_S, _CLOSE_S = 2.0, 1.0, 0.25
_WATCH_CLOSELY_FOR_S = 30
_FRESH_ENOUGH_S = 0.5
# How long a reply may wait for a reading. The slowest healthy query seen took 65 ms.
PATIENCE_S = 0.25
_OVERDUE_S, _FIRST_OVERDUE_S, _HUNG_S = 2, 5, 60
_SICK_SAMPLER_S = 30
_RETRY_S = (0.2, 0.5, 1, 2, 2, 2, 5, 5, 10)


class Sampling:
    def __init__(self, allocator: Allocator, arguments: Sequence[str]) -> None:
        self.watchers = 0  # open dashboards
        self._allocator, self._arguments = allocator, arguments
        self._wake = asyncio.Event()
        self._wanted = False
        self._sampler: Sampler | None = None
        self._asked_at: float | None = None  # while a reading is under way
        self._failures = 0
        self._unstored_xids: tuple[Xid, ...] = ()
        allocator.subscribe(self._on_change)
        allocator.begin_reading = self._ask

    def _on_change(self, changes: Changes) -> None:
        if changes.saved and self._asked_at is None:  # a grant shortens the interval
            self._wake.set()

    def _ask(self) -> None:
        """Begin a reading now or, if one is under way, straight after it."""
        if self._sampler is None or self._asked_at is not None:
            self._wanted = True
            return
        self._wanted, self._asked_at = False, self._allocator.clock().mono_s
        self._sampler.ask()
        self._wake.set()

    @property
    def answering(self) -> bool:
        """Whether waiting a moment for a reading is worth it."""
        now = self._allocator.clock()
        late = self._asked_at is not None and now.mono_s - self._asked_at > PATIENCE_S
        return not late and not staleness(self._allocator.pool, now)

    async def refresh(self, fresh_s: float = _FRESH_ENOUGH_S) -> None:
        """Have the cards read again unless they just were, so that a grant sees a new job outside farmd."""
        allocator, now_s = self._allocator, self._allocator.clock().mono_s
        if now_s - allocator.pool.read_at > fresh_s and self.answering:
            self._ask()
            await allocator.until(lambda: allocator.pool.read_at > now_s - fresh_s, PATIENCE_S)

    def _interval_s(self, now_s: float) -> float:
        pool = self._allocator.pool
        for lease in pool.held.values():
            if lease.drain or lease.running or now_s - lease.held_since < _WATCH_CLOSELY_FOR_S:
                return _CLOSE_S
        return _WORKING_S if pool.held or pool.waiting or self.watchers else _IDLE_S

    async def _until_asked(self, last_s: float) -> float:
        """Returns when the next reading was begun."""
        loop = asyncio.get_running_loop()
        while self._asked_at is None:
            now_s = self._allocator.clock().mono_s
            if self._wanted or (left_s := last_s + self._interval_s(now_s) - now_s) < 0.002:
                self._ask()
                continue
            self._wake.clear()
            timer = loop.call_later(left_s, self._wake.set)
            await self._wake.wait()
            timer.cancel()
        return self._asked_at

    def _driver_failed(self, detail: str) -> None:
        self._allocator.report(DriverFailed(DriverFault(FaultKind.FAILED, detail)))

    async def _read(self, sampler: Sampler, overdue_s: float) -> Snapshot | DriverFault:
        loop = asyncio.get_running_loop()
        hung = "the NVIDIA driver is not answering; work resumes when it does, else check nvidia-smi"

        def look_once_more() -> None:
            """If it was the daemon that ran late, the answer is in the pipe by now."""
            timers.append(loop.call_later(PATIENCE_S, self._driver_failed, hung))

        timers = [loop.call_later(overdue_s, look_once_more), loop.call_later(_HUNG_S, sampler.kill)]
        try:
            return await sampler.answer()
        finally:
            for timer in timers:
                timer.cancel()

    async def _sample_until_fault(self, sampler: Sampler) -> None:
        overdue_s, started_at, begun_at = _FIRST_OVERDUE_S, self._allocator.clock().mono_s, NEVER_S
        while True:
            begun_at = await self._until_asked(begun_at)
            reading = await self._read(sampler, overdue_s)
            self._asked_at = None
            if isinstance(reading, DriverFault):
                self._allocator.report(DriverFailed(reading))
                return
            if self._unstored_xids:  # an Xid is reported once, and a full disk must not lose it
                reading = replace(reading, xids=tuple({*self._unstored_xids, *reading.xids}))
            stored = self._allocator.report(Observe(reading, begun_at))
            self._unstored_xids = () if stored else reading.xids
            # Its handles may have gone stale, as they do when a card is reset; a new process gets new ones.
            sick = any(gpu.lost or gpu.error for gpu in reading.gpus)
            if sick and begun_at - started_at > _SICK_SAMPLER_S:
                return
            self._failures, overdue_s = 0, _OVERDUE_S

    async def _run_one_sampler(self) -> None:
        self._sampler = sampler = await Sampler.start(self._arguments)
        try:
            await self._sample_until_fault(sampler)
        finally:
            self._sampler = self._asked_at = None
            sampler.kill()
        await sampler.wait()  # start no second sampler while this one is stuck in the driver

    async def run(self) -> None:
        """After a fault a new process tries again, since NVML is loaded only once in each."""
        while True:
            try:
                await self._run_one_sampler()
            except OSError as error:
                self._driver_failed(f"cannot start the process that reads the cards: {error}")
            await asyncio.sleep(_RETRY_S[min(self._failures, len(_RETRY_S) - 1)])
            self._failures += 1
