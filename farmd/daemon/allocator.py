"""The one place where the pool changes: decide, commit, and only then tell anyone."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import psutil

from farmd.core import commands, pool
from farmd.core.commands import Changes
from farmd.core.lending import DAY_MINUTES
from farmd.core.model import Lease, LeaseState, Moment, Policy, Pool, RefusalError
from farmd.daemon.store import StoreError
from farmd.daemon.store.ledger import Ledger
from farmd.text import printable

# Monotonic, like `time.monotonic`, but that one ticks only every 16 ms on Windows: too coarse to tell
# whether a reading was begun after a release.
monotonic = time.perf_counter


def week_minute_at(wall_s: float) -> int:
    local = time.localtime(wall_s)
    return local.tm_wday * DAY_MINUTES + local.tm_hour * 60 + local.tm_min


def real_clock() -> Moment:
    wall_s = time.time()
    return Moment(monotonic(), wall_s, week_minute_at(wall_s))


log = logging.getLogger("farmd")

# These report what has happened already. If the disk refuses one, each tick tries it again.
_RETRIED = (commands.Release, commands.HolderDied, commands.StopListening)

Wakeup = asyncio.Future[RefusalError | None]


def is_stopped(lease: Lease) -> bool:
    for process in (lease.holder, *lease.companions) if psutil.POSIX else ():
        with contextlib.suppress(psutil.Error):
            if process and psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
                return True
    return False


class Allocator:
    """`submit` never yields to the event loop, so commands cannot interleave or be cancelled half done."""

    def __init__(self, ledger: Ledger, policy: Policy, boot_id: str, clock: Callable[[], Moment]) -> None:
        self.clock = clock
        self.disk_fault: str | None = None
        self.closing = self._failed_lately = False
        self.begin_reading: Callable[[], None] = lambda: None  # set by Sampling
        self._ledger = ledger
        self._subscribers: list[Callable[[Changes], None]] = []
        self._sleepers: dict[str | None, set[Wakeup]] = {}
        self._unfinished: dict[commands.Command, None] = {}
        self.pool, changes = pool.recover(policy, boot_id, ledger.load(), clock())
        if changes.durable:
            ledger.commit(changes)

    def subscribe(self, subscriber: Callable[[Changes], None]) -> None:
        """Call this after every change. It must not submit a command before the loop has turned."""
        self._subscribers.append(subscriber)

    def find(self, lease_id: str) -> Lease | None:
        """A live lease, or an ended one that the history still holds."""
        return self.pool.lease(lease_id) or self._ledger.ended(lease_id)

    def _decide(self, command: commands.Command, now: Moment) -> tuple[Pool, Changes]:
        """A stopped process would leave its cards idle, so mark such a waiter and decide again."""
        state, changes = pool.apply(self.pool, command, now, defer_writes=self.closing)
        for lease in changes.saved.values():
            if lease.state is LeaseState.ACTIVE and lease.id in self.pool.waiting and is_stopped(lease):
                stopped = commands.SetStopped(lease.id, True)
                self._adopt(*pool.apply(self.pool, stopped, now, defer_writes=True))
                return self._decide(command, now)
        return state, changes

    def submit(self, command: commands.Command) -> Changes:
        """Raises RefusalError or StoreError, in which case nothing has changed."""
        now = self.clock()
        try:
            return self._adopt(*self._decide(command, now))
        except StoreError as error:
            if self.disk_fault is None:
                log.error("grants are refused until the database can be written: %s", error)
            self.disk_fault, self._failed_lately = str(error), True
            # It may be only a grant that needed the disk; readings and renewals must go on without it.
            state, changes = pool.apply(self.pool, command, now, defer_writes=True)
            if not changes.durable and not isinstance(command, commands.Ask):
                return self._adopt(state, changes)
            if isinstance(command, _RETRIED):
                self._unfinished[command] = None
            raise

    def report(self, command: commands.Command) -> bool:
        """`submit`, for events that nobody waits on. False if the disk refused."""
        if isinstance(command, commands.HolderDied) and self._owes_release(command.lease_id):
            self._unfinished[command] = None  # stored first, it would turn a clean end into a death
            return False
        try:
            self.submit(command)
        except StoreError:
            return False
        return True

    def _owes_release(self, lease_id: str) -> bool:
        return any(
            isinstance(each, commands.Release) and each.lease_id == lease_id for each in self._unfinished
        )

    def tick(self) -> None:
        unfinished, self._unfinished = self._unfinished, {}
        for command in (*unfinished, commands.Tick()):
            self.report(command)
        if self.disk_fault and not self._failed_lately and self._ledger.is_writable():
            self._disk_recovered()
        self._failed_lately = False

    def _disk_recovered(self) -> None:
        log.info("the database can be written again")
        self.disk_fault = None

    def _adopt(self, state: Pool, changes: Changes) -> Changes:
        if changes.durable:
            self._ledger.commit(changes)
            if self.disk_fault:
                self._disk_recovered()
        self.pool = state
        if changes.wants_reading:
            self.begin_reading()
        for subscriber in self._subscribers:
            subscriber(changes)
        for lease_id in changes.touched:
            self._wake(lease_id, changes.refused.get(lease_id))
        self._wake(None, None)
        self._log(changes)
        return changes

    def _log(self, changes: Changes) -> None:
        for notice in changes.notices:
            log.warning("%s", printable(notice))
        for alert in changes.alerts:
            log.warning("%s", printable(alert.text))
        for action in changes.actions:
            card = f"GPU {action.gpu_index}" if action.gpu_uuid else "settings"
            what = f"lease {action.lease_id}" if action.lease_id else card
            why = f": {action.detail}" if action.detail else ""
            log.info("%s", printable(f"{action.action} {what} by {action.by}{why}"))

    def _wake(self, lease_id: str | None, refusal: RefusalError | None) -> None:
        for wakeup in self._sleepers.pop(lease_id, ()):
            if not wakeup.done():
                wakeup.set_result(refusal)

    async def wait_for_change(
        self, lease_id: str | None, timeout_s: float, unless: asyncio.Future[object] | None = None
    ) -> RefusalError | None:
        """Sleep until this lease (None: anything) changes, the time is up, or `unless` is done.

        Returns why the lease was turned away, if it was.
        """
        loop = asyncio.get_running_loop()
        wakeup: Wakeup = loop.create_future()

        def give_up(_: object = None) -> None:
            if not wakeup.done():
                wakeup.set_result(None)

        self._sleepers.setdefault(lease_id, set()).add(wakeup)
        timer = loop.call_later(timeout_s, give_up)
        if unless:
            unless.add_done_callback(give_up)
        try:
            return await wakeup
        finally:
            timer.cancel()
            if unless:
                unless.remove_done_callback(give_up)
            if others := self._sleepers.get(lease_id):
                others.discard(wakeup)
                if not others:
                    del self._sleepers[lease_id]

    async def until(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = self.clock().mono_s + timeout_s
        while not condition():
            left_s = deadline - self.clock().mono_s
            if left_s <= 0 or self.closing:
                return False
            await self.wait_for_change(None, left_s)
        return True

    def close(self) -> None:
        """Grant nothing more, and end every long poll, which would hold up the shutdown."""
        self.closing = True
        for lease_id in list(self._sleepers):
            self._wake(lease_id, None)

    def record_load(self, minute: int, percent: dict[str, float]) -> None:
        self._ledger.record_load(minute, percent)

    def prune(self, before: float, keep: int) -> bool:
        return self._ledger.prune(before, keep)
