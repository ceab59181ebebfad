"""Every shot that a runner has reported. A change is stored first, and only then shown."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, filterfalse, groupby, islice
from typing import NamedTuple

from farmd import replies
from farmd.core.model import Moment, RefusalError
from farmd.daemon.shots.bodies import FrameBody, ShotBody
from farmd.daemon.shots.known import LETTERS, KnownShot, Numbering
from farmd.daemon.store.shots import ShotStore
from farmd.protocol import MAX_SHOT_FRAMES, MAX_SHOTS, UNKNOWN_SHOT
from farmd.replies import ShotFacts, ShotRequest
from farmd.states import FrameState, ShotState

_SILENT_S = 10
_RECENT_S = 3 * 86_400
_UNFINISHED_SHOWN, _ENDED_SHOWN, _FAILURES_SHOWN = 20, 12, 3
# A runner that meets a daemon with a new database reports old endings too. Those are not announced.
_ANNOUNCE_WITHIN_S = 600
_ORDER = {ShotState.RENDERING: 0, ShotState.PAUSED: 1, ShotState.QUEUED: 2}


class _Order(NamedTuple):
    """Shots' ids: the live ones in the order of their turns, and the others newest first."""

    live: list[str]
    abandoned: list[str]
    ended: list[str]


def _turn(shot: KnownShot) -> tuple[int, int, float]:
    return _ORDER[shot.facts.state], -shot.facts.priority, shot.created_at


def _last_active(shot: KnownShot) -> float:
    return shot.ended_at or shot.reported_at


def _place(shot: KnownShot) -> tuple[object, ...]:
    """What a report can change of a shot's place in the order."""
    return shot.facts.state, shot.facts.priority, shot.runner, shot.ended_at


def _position(shot: KnownShot, frame: int) -> int:
    if (position := shot.numbering.position(frame)) is None:
        raise RefusalError(422, "invalid", f"frame: shot {shot.id} has no frame {frame}")
    return position


def _with_orphans_waiting(shot: KnownShot, frames: list[FrameBody]) -> list[FrameBody]:
    """A new reporter does not know which frames the dead one was rendering, so it never takes them back."""
    orphans = set(shot.numbering.frames_with(b"r", shot.letters)) - {each.frame for each in frames}
    return [*(FrameBody(frame=frame, state=FrameState.WAITING) for frame in sorted(orphans)), *frames]


def _without_old_previews(shot: KnownShot, frames: list[FrameBody]) -> KnownShot:
    """A frame that is rendered again, or fails then, must not go on showing its earlier picture."""
    pictured, latest = bytearray(shot.pictured), shot.latest_preview
    for each in frames:
        position, letter = _position(shot, each.frame), ord(LETTERS[each.state])
        if letter in b"rf" and letter != shot.letters[position]:
            pictured[position] = 0
    if latest is None or not pictured[_position(shot, latest)]:
        latest = shot.numbering.frame_at(pictured.rfind(1)) if 1 in pictured else None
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
        self._shots = {row["id"]: KnownShot.from_row(row) for row in store.shots()}
        self._frame_count = sum(len(shot.letters) for shot in self._shots.values())
        # The shots that have a request, each with the last number that a heartbeat has delivered.
        self._asked = {shot.id: 0 for shot in self._shots.values() if shot.request}
        self._heard_at: OrderedDict[tuple[str | None, str], float] = OrderedDict()  # by user and runner
        self._sorted: _Order | None = None
        self._epoch = secrets.token_hex(8)
        self._started_at = clock().wall_s
        self._previews_since: dict[str, float] = {}  # by shot: when a preview was last replaced

    def __len__(self) -> int:
        return len(self._shots)

    def find(self, shot_id: str) -> KnownShot:
        if shot_id not in self._shots:
            raise RefusalError(404, UNKNOWN_SHOT, f"there is no shot {shot_id}; GET /shots lists them")
        return self._shots[shot_id]

    def _drop_silent_runners(self) -> None:
        since = self._clock().mono_s - _SILENT_S
        while self._heard_at and next(iter(self._heard_at.values())) <= since:
            self._heard_at.popitem(last=False)
            self._sorted = None

    def _hear(self, user: str | None, runner: str) -> None:
        self._drop_silent_runners()
        if self._heard_at.pop((user, runner), None) is None:
            self._sorted = None
        self._heard_at[user, runner] = self._clock().mono_s

    def _is_live(self, shot: KnownShot) -> bool:
        heard_at = self._heard_at.get((shot.user, shot.runner))
        return not shot.is_ended and heard_at is not None and self._clock().mono_s - heard_at < _SILENT_S

    def reply(self, shot: KnownShot) -> replies.ShotReply:
        return shot.reported if shot.is_ended or self._is_live(shot) else shot.abandoned

    def shown(self, shots: list[KnownShot], previews_public: bool) -> list[replies.ShotReply]:
        def of_previews(shot: KnownShot) -> dict[str, object]:
            since = self._previews_since.get(shot.id, self._started_at)
            return {"previews_public": previews_public, "previews_since": since}

        return [self.reply(shot).model_copy(update=of_previews(shot)) for shot in shots]

    def _order(self) -> _Order:
        """Sorted again only when a shot's place may have changed, and not for each frame."""
        self._drop_silent_runners()
        if self._sorted is None:
            live = sorted(filter(self._is_live, self._shots.values()), key=_turn)
            rest = sorted(filterfalse(self._is_live, self._shots.values()), key=_last_active, reverse=True)
            self._sorted = _Order(
                [shot.id for shot in live],
                [shot.id for shot in rest if not shot.is_ended],
                [shot.id for shot in rest if shot.is_ended],
            )
        return self._sorted

    def listed(self) -> list[KnownShot]:
        """Those that render, are paused and are queued; then those with no runner; then the ended."""
        return [self._shots[shot_id] for shot_id in chain(*self._order())]

    def recent(self) -> list[KnownShot]:
        """As many as one screen shows."""
        since = self._clock().wall_s - _RECENT_S
        live, abandoned, ended = ([self._shots[i] for i in ids[:_UNFINISHED_SHOWN]] for ids in self._order())
        abandoned, ended = ([s for s in shots if _last_active(s) > since] for shots in (abandoned, ended))
        return (live + abandoned)[:_UNFINISHED_SHOWN] + ended[:_ENDED_SHOWN]

    def frames(self, shot: KnownShot, after: int, limit: int) -> list[replies.ShotFrame]:
        stopped = not self._is_live(shot)
        return [
            replies.ShotFrame.model_validate(
                row
                | {"preview": shot.pictured[position]}
                | ({"state": "waiting"} if stopped and row["state"] == "rendering" else {})
            )
            for row in self._store.frames(shot.id, after, limit)
            if (position := shot.numbering.position(row["frame"])) is not None
        ]

    def _save(
        self, shot: KnownShot, frames: Sequence[FrameBody] = (), touched: int | None = None
    ) -> KnownShot:
        before = self._shots.get(shot.id)
        rows = [
            each.model_dump() | {"shot_id": shot.id, "serial": serial}
            for serial, each in enumerate(frames, shot.version + 1)
        ]
        shot = replace(shot, version=shot.version + len(rows) + 1)
        flush = shot.is_ended or bool(before and shot.request_number != before.request_number)
        self._store.save(shot.row(), rows, touched, flush)
        self._shots[shot.id] = shot
        self._frame_count += len(shot.letters) - (len(before.letters) if before else 0)
        if shot.request:
            self._asked.setdefault(shot.id, 0)
        else:
            self._asked.pop(shot.id, None)
        if before is None or _place(before) != _place(shot):
            self._sorted = None
        return shot

    def forget(self, shot_id: str) -> None:
        self._store.remove(shot_id)
        self._frame_count -= len(self._shots.pop(shot_id).letters)
        self._asked.pop(shot_id, None)
        self._previews_since.pop(shot_id, None)
        self._sorted, self._epoch = None, secrets.token_hex(8)
        self._on_forget(shot_id)

    def _make_room(self, frames: int) -> None:
        """By forgetting the shots that ended, or lost their runners, longest ago."""
        while len(self._shots) >= MAX_SHOTS or self._frame_count + frames > MAX_SHOT_FRAMES:
            order = self._order()
            if not (spare := order.ended or order.abandoned):
                most = f"at most {MAX_SHOTS} unfinished shots, of {MAX_SHOT_FRAMES} frames in all"
                raise RefusalError(429, "shots", f"the daemon shows {most}")
            self.forget(spare[-1])

    def _begin(self, shot_id: str, user: str | None, body: ShotBody) -> KnownShot:
        """A new shot, or a known one with another range, whose frames the runner then reports again."""
        count, now, numbering = body.frame_count, self._clock().wall_s, Numbering(body.ranges)
        known = self._shots.get(shot_id)
        self._make_room(count)
        if known is None:
            facts = ShotFacts(name=body.name, state=ShotState.QUEUED)
            created_at = body.created_at or now
            return KnownShot(facts, numbering, shot_id, user, created_at, now, b"w" * count, bytes(count))
        pictured = bytearray(count)
        for frame in known.numbering.frames_with(b"\1", known.pictured):
            if (position := numbering.position(frame)) is not None:
                pictured[position] = 1
        letters = b"w" * count
        return replace(
            known, numbering=numbering, letters=letters, pictured=bytes(pictured), latest_preview=None
        )

    def _with_frames(self, shot: KnownShot, frames: list[FrameBody]) -> KnownShot:
        changed = bytearray(shot.letters)
        for each in frames:
            changed[_position(shot, each.frame)] = ord(LETTERS[each.state])
        letters = bytes(changed)
        failed = list(islice(shot.numbering.frames_with(b"f", letters), _FAILURES_SHOWN))
        reasons = self._store.reasons(shot.id, failed) if failed else {}
        reasons |= {each.frame: each.reason for each in frames}
        failures = [{"frame": frame, "reason": reasons.get(frame)} for frame in failed]
        return replace(shot, letters=letters, failures=failures)

    def report(self, shot_id: str, user: str | None, body: ShotBody) -> KnownShot:
        known, now = self._shots.get(shot_id), self._clock().wall_s
        if known and known.user != user:
            raise RefusalError(403, "not_yours", f"shot {shot_id} belongs to another user")
        if body.ranges and not (known and known.numbering.ranges == body.ranges):
            before = self._begin(shot_id, user, body)
        else:
            before = self.find(shot_id)
        frames = _with_orphans_waiting(before, body.frames) if body.ranges else body.frames
        taken = self._asked.get(shot_id, 0) if body.request_taken is None else body.request_taken
        ended = body.state.is_ended
        shot = replace(
            self._with_frames(_without_old_previews(before, frames), frames),
            facts=ShotFacts.model_validate(vars(body)),
            runner=body.runner,
            reported_at=now,
            finish_at=None if body.left_s is None or ended else now + body.left_s,
            ended_at=(body.ended_at or before.ended_at or now) if ended else None,
            request=None if ended or taken >= before.request_number else before.request,
            request_number=max(taken, before.request_number),
        )
        shot = self._save(shot, frames)
        self._hear(user, body.runner)
        if shot.pictured != before.pictured:
            self._previews_since[shot_id] = now
        if shot.ended_at and not before.is_ended and shot.ended_at > now - _ANNOUNCE_WITHIN_S:
            self._on_end(shot.reported)
        return shot

    def heartbeat(self, user: str | None, runner: str, epoch: str | None = None) -> replies.RunnerReply:
        """Note that a runner is alive, and give it the requests for its shots."""

        def its(ids: Iterable[str]) -> list[KnownShot]:
            return [shot for shot in map(self.find, ids) if (shot.user, shot.runner) == (user, runner)]

        self._hear(user, runner)
        asked = its(self._asked)
        numbers = {shot.id: shot.request_number for shot in asked}
        self._asked |= numbers
        return replies.RunnerReply(
            epoch=self._epoch,
            shots=None if epoch == self._epoch else [shot.id for shot in its(self._shots)],
            requests={shot.id: shot.request for shot in asked if shot.request},
            request_numbers=numbers,
        )

    def ask(self, shot: KnownShot, request: ShotRequest) -> KnownShot:
        """Stored whatever the reported state is, since the shot may be acting on an earlier request."""
        if shot.is_ended:
            raise RefusalError(409, "ended", f"shot {shot.id} has ended already: it is {shot.facts.state}")
        if shot.request == "cancel" and request != "cancel":
            detail = f"shot {shot.id} is being cancelled, so it cannot {request}"
            raise RefusalError(409, "cancelling", detail)
        if shot.facts.foreground and not self._is_live(shot):
            if request != "cancel":
                raise RefusalError(409, "no_runner", str(shot.abandoned.note))
            # The request is stored too, in case that `farmd render` was only suspended.
            cancelled = {"state": ShotState.CANCELLED, "pausing": False, "note": None}
            facts = shot.facts.model_copy(update=cancelled)
            letters, now = shot.letters.replace(b"r", b"w"), self._clock().wall_s
            shot = replace(shot, facts=facts, letters=letters, ended_at=now, finish_at=None)
        return self._save(replace(shot, request=request, request_number=shot.request_number + 1))

    def mark_previews(self, frames: list[tuple[str, int]], present: bool) -> None:
        """Each is a shot's id and a frame. The shot may have been forgotten while a file was written."""
        for shot_id, group in groupby(frames, key=lambda each: each[0]):
            if (shot := self._shots.get(shot_id)) is None:
                continue
            pictured, latest = bytearray(shot.pictured), shot.latest_preview
            for _, frame in group:
                if (position := shot.numbering.position(frame)) is not None:
                    if present and pictured[position]:
                        self._previews_since[shot_id] = self._clock().wall_s
                    pictured[position] = present
                    latest = frame if present else None if latest == frame else latest
            shot = replace(shot, pictured=bytes(pictured), latest_preview=latest)
            self._save(shot, touched=latest if present else None)
