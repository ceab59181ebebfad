"""One shot in the engine, from queued to ended: when it may ask for cards, and what state it is in."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from farmd.protocol import EXIT_USAGE, FarmdError, TryAgainError
from farmd.render import outputs
from farmd.render.parent import summary
from farmd.render.parent.events import ShotState, ShotStatus
from farmd.render.parent.progress import EXIT_FRAMES_FAILED, Progress, Services
from farmd.render.parent.record import read_frames
from farmd.render.parent.workers import Workers
from farmd.render.rules.ranges import count_frames, parse_frames
from farmd.render.rules.schedule import Cards
from farmd.render.shot import Shot

_NEVER = float("inf")
_SWEEP_S = 10
_LOOK_AGAIN_S = 1
_SAVING_S = 5  # a program that saves a scene may take the old file away first
_RATES_EVERY_S = 5


class _End(NamedTuple):
    state: ShotState | None  # None: the engine is stopping, and a stored shot goes on at its next start
    status: int
    why: str | None


class Dispatcher:
    def __init__(
        self, shot: Shot, services: Services, post: Callable[[Callable[[], None]], None], priority: int
    ) -> None:
        self.shot, self.priority = shot, priority
        self.progress: Progress | None = None  # opened when the shot's turn comes
        self.end: _End | None = None
        self.is_over = False
        self._services, self._post = services, post
        self._workers: Workers | None = None
        self._paused = False
        self._reason: str | None = None
        self._room_awaited: tuple[str, int] | None = None  # a folder, and the free bytes that end the pause
        self._to_redo: list[list[int] | None] = []
        self._open_at = 0.0
        self._kill_at = self._scene_lost_at = _NEVER
        self._started_at: float | None = None
        self._opened_at = self._counted_at = self._published_at = time.monotonic()
        self._tally = summary.Tally(len(parse_frames(shot.frames)))
        for report in read_frames(shot).values() if shot.stored else ():
            self._tally.replace(None, report)
            services.listener.frame_changed(shot, report)
        self._cards_seen: tuple[object, Cards] = (None, Cards())
        self.status = ShotStatus(ShotState.QUEUED)

    def _say(self, text: str, important: bool = False) -> None:
        self._services.listener.message(self.shot, text, important)

    def pause(self, why: str | None = None) -> None:
        self._paused, self._reason, self._room_awaited = True, why, None

    def resume(self) -> None:
        # A full disk is cleared by moving finished pictures away, and those must not fill it again.
        if self._paused and self.progress and not self._room_awaited:
            self.progress.queue_deleted_frames()
        self._paused, self._reason, self._room_awaited = False, None, None

    def pause_for_room(self, folder: str, needed_bytes: int) -> None:
        if not self._paused:
            self.pause(f"the disk of {folder} is full; the shot goes on when there is room")
            self._room_awaited = folder, (outputs.free_bytes(folder) or 0) + needed_bytes
            self._say(f"paused: {self._reason}", True)

    def give_up(self, status: int, why: str) -> None:
        if self.end is None:
            self.end = _End(ShotState.FAILED, status, why)
            self._say(why, True)

    def stop(self, state: ShotState | None, status: int) -> None:
        """Ask the renderers to stop, and kill them after the grace."""
        self.end = self.end or _End(state, status, None)
        self._kill_at = min(self._kill_at, time.monotonic() + self.shot.prepared.settings.grace_s)
        if self._workers:
            self._workers.stop()

    def cancel(self, status: int) -> None:
        if self._kill_at == _NEVER:  # the daemon repeats its request until the shot has ended
            self._say("the shot was cancelled; running frames are stopped, and finished ones stay", True)
        self.stop(ShotState.CANCELLED, status)

    def kill(self) -> None:
        self._kill_at = min(self._kill_at, time.monotonic())

    def redo(self, frames: Iterable[int] | None) -> None:
        self._to_redo.append(None if frames is None else list(frames))
        self._open()

    def _open(self) -> Workers | None:
        if self.progress is None and self.end is None and time.monotonic() >= self._open_at:
            try:
                progress = self.progress = Progress(self.shot, self._services, self)
            except (FarmdError, OSError) as error:
                self._cannot_open(error)
                return None
            self._workers = Workers(progress, self._services, self, self._post)
            self._tally, self._opened_at, self._reason = progress.tally, time.monotonic(), None
            if to_render := sum(len(piece.frames) for piece in progress.schedule.untried):
                self._say(f"rendering {count_frames(to_render)}; logs in {self.shot.shown(self.shot.logs)}")
        while self.progress and self._to_redo:
            self.progress.redo(self._to_redo.pop(0))
        return self._workers

    def _cannot_open(self, error: FarmdError | OSError) -> None:
        if isinstance(error, TryAgainError) and self.shot.stored:
            self._reason, self._open_at = str(error), time.monotonic() + _LOOK_AGAIN_S
        elif isinstance(error, FarmdError):
            self.give_up(error.exit_status, str(error))
        else:
            folder = self.shot.shown(self.shot.logs)
            self.give_up(
                EXIT_USAGE, f"cannot keep logs in {folder} ({error.strerror}); name a folder with --logs"
            )

    def cards(self) -> Cards:
        want, link = self.shot.prepared.task.want, self._services.link
        if outer := self.shot.outer_cards:
            return Cards(outer, outer, outer, want.count or 1)
        if self._cards_seen[0] is not link.gpus:
            self._cards_seen = link.gpus, link.cards_for(want)
        return self._cards_seen[1]

    def dispatch(self, claims: dict[str, Workers], now: float) -> None:
        """Hand out pieces and ask for cards. It adds the cards that it still wants to `claims`."""
        if self._paused or self.end:
            if self._workers:
                self._workers.finish()
            return
        cards = self.cards()
        has_turn = not claims or sum(uuid not in claims for uuid in cards.in_service) >= cards.needed
        if not (workers := self._open() if has_turn else self._workers):
            return
        if workers.is_ready or not workers.is_busy or self._scene_lost_at < _NEVER:
            try:
                scene, self._scene_lost_at = self.shot.scene_version(), _NEVER
            except FileNotFoundError as error:
                self._scene_lost_at = min(self._scene_lost_at, now)
                if workers.has_work and now > self._scene_lost_at + _SAVING_S:
                    self.give_up(EXIT_USAGE, f"the scene {error.filename} is gone")
                return
            workers.feed(cards, claims, scene, now)
        wanted = workers.wanted(cards, claims, now)
        workers.ask(wanted, cards, self.priority, now)
        for only_on in wanted:
            for uuid in ("", *(only_on or cards.in_service)):
                claims.setdefault(uuid, workers)

    def tick(self, now: float) -> None:
        if self._room_awaited and (outputs.free_bytes(self._room_awaited[0]) or 0) >= self._room_awaited[1]:
            self._say("there is room on the disk again", True)
            self.resume()
        if self._workers and now >= self._kill_at:
            self._workers.kill()
        elif self._workers:
            self._workers.tick(now)

    def report(self, now: float) -> None:
        """Save what has happened, tell the listeners, and close the shot if it has ended."""
        progress, workers = self.progress, self._workers
        if self.status.state == ShotState.RENDERING or (workers and workers.holds_a_card):
            self._tally.active_s += now - self._counted_at
            self._started_at = self._started_at or time.time()
        self._counted_at = now
        if progress and workers:
            if self.end:
                progress.forget_old_frames()
            elif not (workers.has_work or progress.is_checking):
                workers.finish()
            progress.flush()
            is_busy = workers.is_busy or progress.is_checking or (workers.has_work and not self.end)
            self.is_over = not is_busy or now > self._kill_at + _SWEEP_S
        else:
            self.is_over = bool(self.end)
        if self.is_over:
            self._close(now)
        self._publish(self._present_status(), now)

    def _close(self, now: float) -> None:
        if not self.end or (self._tally.done == self._tally.total and self.end.state != ShotState.FAILED):
            failed = self._tally.failed
            why = f"{count_frames(failed)} failed" if failed else None
            self.end = _End(
                ShotState.FAILED if failed else ShotState.DONE, EXIT_FRAMES_FAILED if failed else 0, why
            )
        if self.progress:
            self.progress.record.close()
            for line in summary.result(self.shot, self._tally, now - self._opened_at):
                self._say(line)
            if self._tally.cards or self._tally.kept:
                for line in summary.problems(self.shot, self._tally, self.progress.record.frames):
                    self._say(line, True)

    def _present_status(self) -> ShotStatus:
        status = self._tally.counts()._replace(priority=self.priority, started_at=self._started_at)
        if self.is_over and self.end and self.end.state:
            status = status._replace(state=self.end.state, reason=self.end.why)
            return status._replace(exit_status=self.end.status, ended_at=time.time())
        workers, running = self._workers, self.progress.running.values() if self.progress else ()
        status = status._replace(
            frames_rendering=sum(len(each.piece.frames) for each in running if each.since)
        )
        if self._paused:
            return status._replace(state=ShotState.PAUSED, reason=self._reason)
        if self.progress and workers and not self.is_over:
            if workers.holds_a_card or self.progress.is_checking:
                return status._replace(left_s=self.progress.left_s())
            if workers.is_busy and self._tally.cards:  # between two leases
                return status._replace(reason=workers.waiting_for)
        waiting_for = workers.waiting_for if workers else None
        return status._replace(state=ShotState.QUEUED, reason=self._reason or waiting_for)

    def _publish(self, status: ShotStatus, now: float) -> None:
        rates: dict[str, None] = dict.fromkeys(("frames_per_hour", "mean_load_percent", "frame_s", "left_s"))
        has_changed = status._replace(**rates) != self.status._replace(**rates)  # type: ignore[arg-type]
        self.status = status
        if has_changed or (status.frames_rendering and now > self._published_at + _RATES_EVERY_S):
            self._published_at = now
            self._services.listener.shot_changed(self.shot, status)
