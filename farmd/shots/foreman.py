"""The runner's work: it gives the engine what the store asks for, and saves what the engine reports."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import psutil

import farmd
from farmd.protocol import DAEMON_AWAY_S, EXIT_USAGE, UsageError
from farmd.render.parent.awake import KeepAwake
from farmd.render.parent.engine import Engine
from farmd.render.parent.events import FrameReport, Listener, ShotState, ShotStatus
from farmd.render.parent.record import read_frames
from farmd.render.rules.ranges import parse_frames
from farmd.render.shot import Shot
from farmd.shots import specs
from farmd.shots.daemons import Daemons
from farmd.shots.database import NewerStoreError, StoreError
from farmd.shots.entry import Entry, Wish
from farmd.shots.folder import RUNNER_LOCK
from farmd.shots.held import Held, last_status
from farmd.shots.store import Store
from farmd.text import printable

_BUSY_WAIT_S = 0.2  # cards wait meanwhile, and the next tick tries again
_READING_S = 0.2  # for each tick, so that a long queue does not hold up its first shot
# The engine runs what a tick has posted before the next tick, and has saved the result before the one after.
_TICKS_TO_SETTLE = 2
_MOUNTING_S, _MOUNT_LOOK_S = 600, 2
_UPGRADING = "farmd was upgraded; the new version goes on once the running frames have ended"


def _identity(path: str) -> tuple[int, int]:
    """The file's number, and when it was written. Zeros if it is missing."""
    try:
        facts = os.stat(path)
    except OSError:
        return 0, 0
    return facts.st_ino, facts.st_mtime_ns


class Foreman(Listener):
    def __init__(self, folder: str, log: Callable[[str], None]) -> None:
        self._store, self._log = Store(folder, _BUSY_WAIT_S), log
        self._daemons, self._engine = Daemons(), Engine([self, KeepAwake()])
        self._held: dict[str, Held] = {}
        self._lock_path = os.path.join(folder, RUNNER_LOCK)
        self._lock, self._installed = _identity(self._lock_path)[0], _identity(farmd.__file__)
        self._ticks, self._started_at = 0, time.monotonic()
        self._unmounted: dict[str, float] = {}  # when to look for each such shot's files again
        self._is_upgraded = self._is_leaving = False
        self._trouble: str | None = None

    def run(self) -> bool:
        """Until nothing is left to do, or farmd is upgraded. True if a signal stopped it instead."""
        self._store.open_revisions()  # a store that cannot be used ends the runner here, with the reason
        try:
            status = self._engine.run(forever=True)
            with contextlib.suppress(StoreError):
                if self._store.exists:
                    self._save()
            return bool(status)
        finally:
            self._daemons.close()

    def has_work_left(self) -> bool:
        return self._is_upgraded or (self._store.exists and bool(self._store.open_revisions()))

    def shot_changed(self, shot: Shot, status: ShotStatus) -> None:
        held = self._held[shot.id]
        if self._is_upgraded and status.state == ShotState.PAUSED and held.entry.wish != Wish.PAUSE:
            state = ShotState.RENDERING if status.frames_rendering else ShotState.QUEUED
            status = status._replace(state=state, reason=_UPGRADING)
        held.note_status(status)
        self._daemons.of(shot).shot_changed(shot, status)

    def frame_changed(self, shot: Shot, frame: FrameReport) -> None:
        self._held[shot.id].note_frame(frame)
        self._daemons.of(shot).frame_changed(shot, frame)

    def message(self, shot: Shot, text: str, important: bool) -> None:
        path = os.path.join(shot.logs, "shot.log")
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n")

    def tick(self, engine: Engine) -> None:
        self._ticks += 1
        if self._is_leaving:
            return
        if _identity(self._lock_path)[0] != self._lock:  # another runner could start now
            self._leave("the queue's folder has been deleted")
            return
        if _identity(farmd.__file__) != self._installed:
            self._hand_over()
        try:
            is_empty = self._follow_store()
            self._save()
            self._trouble = None
        except StoreError as error:
            is_empty = False
            if isinstance(error, NewerStoreError):
                self._hand_over()
            if str(error) != self._trouble:
                self._log(str(error))
            self._trouble = str(error)
        active = (each for each in self._held.values() if each.entry.state in ("queued", "rendering"))
        self._daemons.next_shot = next((each.shot for each in active), None)
        statuses = (each.status for each in engine.shots.values())
        is_resting = all(each.state == ShotState.PAUSED and not each.frames_rendering for each in statuses)
        if (self._is_upgraded and is_resting) or (is_empty and not self._held and engine.idle):
            self._leave(None)

    def _leave(self, why: str | None) -> None:
        if why:
            self._log(why)
        self._is_leaving = True
        self._engine.stop(0)

    def _hand_over(self) -> None:
        """New workers would load the new code, which this process's messages may not fit."""
        if not self._is_upgraded:
            self._is_upgraded = True
            self._log(_UPGRADING)
            for shot_id in self._held:
                self._engine.pause(shot_id)

    def _follow_store(self) -> bool:
        """True if no stored shot needs a runner."""
        for shot_id, command in self._daemons.requests():
            with contextlib.suppress(UsageError):
                if not self._store.get(shot_id).ended:
                    self._store.change(shot_id, command)
        revisions, deadline = self._store.open_revisions(), time.monotonic() + _READING_S
        for shot_id in [each for each in self._held if each not in revisions]:
            self._on_missing(self._held[shot_id])
        changed = [
            shot_id
            for shot_id, revision in revisions.items()
            if shot_id not in self._held or self._held[shot_id].entry.revision != revision
            if time.monotonic() >= self._unmounted.get(shot_id, 0)
        ]
        entries = {each.id: each for each in self._store.entries()} if changed else {}
        for each in sorted(filter(None, map(entries.get, changed)), key=lambda each: -each.priority):
            with contextlib.suppress(UsageError):  # it has just been removed
                self._obey(each)
            if time.monotonic() > deadline:
                break
        return not revisions

    def _on_missing(self, held: Held) -> None:
        if held.entry.ended:
            del self._held[held.shot.id]
            return
        # Only an ended shot can be removed, so the store was deleted, or was damaged and set aside.
        with contextlib.suppress(UsageError):
            self._store.add(held.entry, specs.pack(held.shot))
            self._log(f"{printable(held.entry.title)} was missing from the queue, and has been put back")

    def _obey(self, entry: Entry) -> None:
        held, engine = self._held.get(entry.id), self._engine
        if held is None or held.entry.ended:
            if self._is_upgraded or not (held := self._take_on(entry)):
                return
        elif entry.wish == Wish.RENDER and not self._is_upgraded:
            engine.resume(entry.id)
        held.entry, held.is_saved, held.settles_at = entry, False, self._ticks + _TICKS_TO_SETTLE
        if entry.ended:
            return
        engine.set_priority(entry.id, entry.priority)
        for frames in entry.redos[held.redos_posted :]:
            engine.redo(held.shot, parse_frames(frames) if frames else None, entry.priority)
        held.redos_posted = len(entry.redos)
        if entry.wish == Wish.CANCEL:
            engine.cancel(entry.id)
        elif entry.wish == Wish.PAUSE or self._is_upgraded:
            engine.pause(entry.id)

    def _not_mounted_yet(self, entry: Entry, shot: Shot) -> str | None:
        """At boot the runner may start before a share is mounted, and would then fail every shot."""
        is_early = (
            time.monotonic() < self._started_at + _MOUNTING_S and entry.submitted_at < psutil.boot_time()
        )
        if not is_early or entry.ended or entry.wish != Wish.RENDER:
            return None
        return next((path for path in (shot.folder, *shot.scenes) if not os.path.exists(path)), None)

    def _take_on(self, entry: Entry) -> Held | None:
        try:
            shot = specs.unpack(self._store.spec(entry.id))
        except (specs.UnreadableError, UsageError) as error:
            failed = {"state": "failed", "reason": str(error), "exit_status": EXIT_USAGE, "finish_at": None}
            ending = {} if entry.ended else {**failed, "frames_rendering": 0, "ended_at": time.time()}
            self._store.save({(entry.id, entry.revision): {**ending, "closed": True}})
            return None
        if missing := self._not_mounted_yet(entry, shot):
            self._unmounted[entry.id] = time.monotonic() + _MOUNT_LOOK_S
            reason = f"waiting for {printable(missing)}, whose disk may not be ready after the reboot"
            if entry.reason != reason:
                waiting = {"state": "queued", "reason": reason, "frames_rendering": 0, "finish_at": None}
                self._store.save({(entry.id, entry.revision): waiting})
            return None
        held = self._held[entry.id] = Held(shot, entry, entry.redos_done)
        if entry.ended:
            for report in read_frames(shot).values():
                self.frame_changed(shot, report)
            self.shot_changed(shot, last_status(entry))
        else:
            self._engine.add(shot, entry.priority, paused=entry.wish != Wish.RENDER)
        return held

    def _unsaved(self, held: Held) -> dict[str, Any]:
        status, entry, running = held.status, held.entry, self._engine.shots.get(held.shot.id)
        if status is None or (self._ticks < held.settles_at and (status.ended or held.is_saved)):
            return {}
        if status.ended and running:  # it was redone as it ended
            return {}
        values = {} if held.is_saved else held.standing(status)
        if self._ticks >= held.settles_at:
            values["obeyed"] = entry.revision
            if status.ended or (running and running.progress):  # the shot's record has the redo now
                values["redos_done"] = held.redos_posted
        if status.ended:
            held.give_up_at = held.give_up_at or time.monotonic() + DAEMON_AWAY_S
            is_told = not self._daemons.of(held.shot).is_reporting(entry.id)
            values["closed"] = is_told or time.monotonic() > held.give_up_at
        changes = {name: value for name, value in values.items() if getattr(entry, name) != value}
        held.is_saved = held.is_saved or not changes
        return changes

    def _save(self) -> None:
        changes = {shot_id: values for shot_id, each in self._held.items() if (values := self._unsaved(each))}
        by_revision = {(each, self._held[each].entry.revision): values for each, values in changes.items()}
        for shot_id in self._store.save(by_revision) if changes else ():
            held = self._held[shot_id]
            held.entry, held.is_saved = held.entry._replace(**changes[shot_id]), True
            if held.entry.closed:
                del self._held[shot_id]
