"""Every shot that a runner has reported. A change is stored first, and only then shown."""

from collections.abc import Callable
from dataclasses import fields, replace
from itertools import groupby

from farmd import replies
from farmd.core.model import Moment, RefusalError
from farmd.daemon.shots.bodies import FrameBody, ShotBody
from farmd.daemon.shots.known import ENDED, LETTERS, KnownShot
from farmd.daemon.store.shots import Row, ShotStore
from farmd.protocol import MAX_SHOT_FRAMES, MAX_SHOTS, UNKNOWN_SHOT
from farmd.replies import ShotRequest
from farmd.states import FrameState, ShotState

_SILENT_S = 10
_RECENT_S = 3 * 86_400
_UNFINISHED_SHOWN, _ENDED_SHOWN, _FAILURES_SHOWN = 20, 12, 3
# A runner that meets a daemon with a new database reports old endings too. Those are not news.
_NEWS_S = 600
_ORDER = {ShotState.RENDERING: 0, ShotState.PAUSED: 1, ShotState.QUEUED: 2}
# The reported states that show a request to have been carried out.
_OBEYED = {
    "pause": (ShotState.PAUSED, *ENDED),
    "resume": (ShotState.QUEUED, ShotState.RENDERING, *ENDED),
    "cancel": ENDED,
}
_REPORTED = {
    "runner",
    "name",
    "state",
    "priority",
    "foreground",
    "fps",
    "frames_per_hour",
    "note",
    "logs",
    "movie",
}


def _row(shot: KnownShot) -> Row:
    return {each.name: getattr(shot, each.name) for each in fields(shot)}


def _position(shot: KnownShot, frame: int) -> int:
    if (position := shot.position(frame)) is None:
        raise RefusalError(422, "invalid", f"frame: shot {shot.id} has no frame {frame}")
    return position


def _with_orphans_waiting(shot: KnownShot, body: ShotBody) -> ShotBody:
    """A new runner does not know which frames the dead one was rendering, so it never takes them back."""
    running = {shot.frame_at(at) for at, letter in enumerate(shot.letters) if letter == ord("r")}
    orphans = sorted(running - {each.frame for each in body.frames})
    waiting = [FrameBody(frame=frame, state=FrameState.WAITING) for frame in orphans]
    return body.model_copy(update={"frames": [*waiting, *body.frames]})


def _without_old_previews(shot: KnownShot, frames: list[FrameBody]) -> KnownShot:
    """A frame that is rendered again, or fails then, must not go on showing its earlier picture."""
    pictured, latest = bytearray(shot.pictured), shot.latest_preview
    for each in frames:
        position, letter = _position(shot, each.frame), ord(LETTERS[each.state])
        if letter in b"rf" and letter != shot.letters[position]:
            pictured[position] = 0
    if latest is None or not pictured[_position(shot, latest)]:
        latest = shot.frame_at(pictured.rfind(1)) if 1 in pictured else None
    return replace(shot, pictured=bytes(pictured), latest_preview=latest)


class Board:
    """All but `frames` belongs on the event loop."""

    def __init__(
        self,
        store: ShotStore,
        clock: Callable[[], Moment],
        on_end: Callable[[replies.ShotReply], None],
        on_forget: Callable[[str], object],
    ) -> None:
        self._store, self._clock, self._on_end, self._on_forget = store, clock, on_end, on_forget
        self._shots = {row["id"]: KnownShot(**row) for row in store.shots()}
        self._heard_at: dict[tuple[str | None, str], float] = {}  # by user and runner
        self._started_at = clock().wall_s
        self._previews_since: dict[str, float] = {}  # by shot: when a preview was last replaced

    def __len__(self) -> int:
        return len(self._shots)

    def find(self, shot_id: str) -> KnownShot:
        if shot_id not in self._shots:
            raise RefusalError(404, UNKNOWN_SHOT, f"there is no shot {shot_id}; GET /shots lists them")
        return self._shots[shot_id]

    def _has_runner(self, shot: KnownShot) -> bool:
        heard_at = self._heard_at.get((shot.user, shot.runner))
        return heard_at is not None and self._clock().mono_s - heard_at < _SILENT_S

    def _is_live(self, shot: KnownShot) -> bool:
        return shot.state not in ENDED and self._has_runner(shot)

    def reply(self, shot: KnownShot) -> replies.ShotReply:
        return shot.reported if shot.state in ENDED or self._has_runner(shot) else shot.abandoned

    def shown(self, shots: list[KnownShot], previews_public: bool) -> list[replies.ShotReply]:
        def of_previews(shot: KnownShot) -> dict[str, object]:
            since = self._previews_since.get(shot.id, self._started_at)
            return {"previews_public": previews_public, "previews_since": since}

        return [self.reply(shot).model_copy(update=of_previews(shot)) for shot in shots]

    def _rank(self, shot: KnownShot) -> tuple[int, float, float]:
        if self._is_live(shot):
            return _ORDER[ShotState(shot.state)], -shot.priority, shot.created_at
        return len(_ORDER) + (shot.state in ENDED), 0, -(shot.ended_at or shot.reported_at)

    def listed(self) -> list[KnownShot]:
        """Those that render, are paused and are queued; then those with no runner; then the ended."""
        return sorted(self._shots.values(), key=self._rank)

    def recent(self) -> list[KnownShot]:
        """As many as one screen shows."""
        since = self._clock().wall_s - _RECENT_S
        shots = [s for s in self.listed() if self._is_live(s) or (s.ended_at or s.reported_at) > since]
        unfinished = [shot for shot in shots if shot.state not in ENDED]
        return unfinished[:_UNFINISHED_SHOWN] + [shot for shot in shots if shot.state in ENDED][:_ENDED_SHOWN]

    def frames(self, shot: KnownShot, after: int, limit: int) -> list[replies.ShotFrame]:
        stopped = not self._is_live(shot)
        return [
            replies.ShotFrame.model_validate(
                row
                | {"preview": shot.pictured[position]}
                | ({"state": "waiting"} if stopped and row["state"] == "rendering" else {})
            )
            for row in self._store.frames(shot.id, after, limit)
            if (position := shot.position(row["frame"])) is not None
        ]

    def _save(self, shot: KnownShot, touched: int | None = None) -> KnownShot:
        shot = replace(shot, version=shot.version + 1)
        self._store.save(_row(shot), touched=touched, flush=shot.request != self._shots[shot.id].request)
        self._shots[shot.id] = shot
        return shot

    def forget(self, shot_id: str) -> None:
        self._store.remove(shot_id)
        del self._shots[shot_id]
        self._previews_since.pop(shot_id, None)
        self._on_forget(shot_id)

    def _make_room(self, frames: int) -> None:
        """By forgetting the shots that ended, or lost their runners, longest ago."""
        spare = [shot for shot in self.listed() if not self._is_live(shot)]
        frames += sum(len(shot.letters) for shot in self._shots.values())
        while len(self._shots) >= MAX_SHOTS or frames > MAX_SHOT_FRAMES:
            if not spare:
                most = f"at most {MAX_SHOTS} unfinished shots, of {MAX_SHOT_FRAMES} frames in all"
                raise RefusalError(429, "shots", f"the daemon shows {most}")
            frames -= len(spare[-1].letters)
            self.forget(spare.pop().id)

    def _begin(self, shot_id: str, user: str | None, body: ShotBody, ranges: list[list[int]]) -> KnownShot:
        """A new shot, or a known one with another range, whose frames the runner then reports again."""
        count, now = body.frame_count, self._clock().wall_s
        known = self._shots.get(shot_id)
        self._make_room(count)
        blank = KnownShot(shot_id, user, body.created_at or now, now, ranges, b"w" * count, bytes(count))
        if known is None:
            return blank
        pictured = bytearray(count)
        for frame in (known.frame_at(position) for position, has in enumerate(known.pictured) if has):
            if (position := blank.position(frame)) is not None:
                pictured[position] = 1
        return replace(blank, pictured=bytes(pictured), version=known.version, state=known.state)

    def _with_frames(self, shot: KnownShot, frames: list[FrameBody]) -> KnownShot:
        letters = bytearray(shot.letters)
        for each in frames:
            letters[_position(shot, each.frame)] = ord(LETTERS[each.state])
        failed: list[int] = []
        position = -1
        while len(failed) < _FAILURES_SHOWN and (position := letters.find(b"f", position + 1)) >= 0:
            failed.append(shot.frame_at(position))
        reasons = self._store.reasons(shot.id, failed) if failed else {}
        reasons |= {each.frame: each.reason for each in frames}
        failures = [{"frame": frame, "reason": reasons.get(frame)} for frame in failed]
        return replace(shot, letters=bytes(letters), failures=failures)

    def report(self, shot_id: str, user: str | None, body: ShotBody) -> KnownShot:
        known, now = self._shots.get(shot_id), self._clock()
        if known and known.user != user:
            raise RefusalError(403, "not_yours", f"shot {shot_id} belongs to another user")
        if body.ranges and not (known and known.ranges == body.ranges):
            before = self._begin(shot_id, user, body, body.ranges)
        else:
            before = self.find(shot_id)
        if before.runner != body.runner:
            body = _with_orphans_waiting(before, body)
        ended = body.state in ENDED
        shot = replace(
            self._with_frames(_without_old_previews(before, body.frames), body.frames),
            **body.model_dump(include=_REPORTED),
            version=before.version + len(body.frames) + 1,
            reported_at=now.wall_s,
            finish_at=None if body.left_s is None or ended else now.wall_s + body.left_s,
            ended_at=(body.ended_at or before.ended_at or now.wall_s) if ended else None,
            request=None if before.request and body.state in _OBEYED[before.request] else before.request,
        )
        rows = [
            each.model_dump() | {"shot_id": shot_id, "serial": serial}
            for serial, each in enumerate(body.frames, before.version + 1)
        ]
        self._store.save(_row(shot), rows, flush=ended or shot.request != before.request)
        self._shots[shot_id], self._heard_at[user, body.runner] = shot, now.mono_s
        if shot.pictured != before.pictured:
            self._previews_since[shot_id] = now.wall_s
        if shot.ended_at and before.state not in ENDED and shot.ended_at > now.wall_s - _NEWS_S:
            self._on_end(shot.reported)
        return shot

    def hear(self, user: str | None, runner: str) -> list[KnownShot]:
        """Note that a runner is alive, and give its shots."""
        shots = [shot for shot in self._shots.values() if (shot.user, shot.runner) == (user, runner)]
        if shots:
            self._heard_at[user, runner] = self._clock().mono_s
        return shots

    def ask(self, shot: KnownShot, request: ShotRequest) -> KnownShot:
        if shot.state in ENDED:
            raise RefusalError(409, "ended", f"shot {shot.id} has ended already: it is {shot.state}")
        if shot.foreground and not self._has_runner(shot):
            if request != "cancel":
                raise RefusalError(409, "no_runner", str(shot.abandoned.note))
            # The request stays, in case that `farmd render` was only suspended.
            letters, now = shot.letters.replace(b"r", b"w"), self._clock().wall_s
            shot = replace(shot, state=ShotState.CANCELLED, letters=letters, ended_at=now, finish_at=None)
            return self._save(replace(shot, request=request))
        return self._save(replace(shot, request=None if shot.state in _OBEYED[request] else request))

    def mark_previews(self, frames: list[tuple[str, int]], present: bool) -> None:
        """Each is a shot's id and a frame. The shot may have been forgotten while a file was written."""
        for shot_id, group in groupby(frames, key=lambda each: each[0]):
            if (shot := self._shots.get(shot_id)) is None:
                continue
            pictured, latest = bytearray(shot.pictured), shot.latest_preview
            for _, frame in group:
                if (position := shot.position(frame)) is not None:
                    if present and pictured[position]:
                        self._previews_since[shot_id] = self._clock().wall_s
                    pictured[position] = present
                    latest = frame if present else None if latest == frame else latest
            shot = replace(shot, pictured=bytes(pictured), latest_preview=latest)
            self._save(shot, touched=latest if present else None)
