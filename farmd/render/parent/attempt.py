"""One try at a piece, from its start to the judgement of each of its frames."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from farmd.profiles.model import FailureKind
from farmd.profiles.output import files_by_frame
from farmd.render import outputs
from farmd.render.checker import Verdict
from farmd.render.messages import Ended, Granted
from farmd.render.pictures.files import Fault, stamps
from farmd.render.rules.schedule import Piece
from farmd.render.shot import Shot
from farmd.wrapper.task import Ending, Outcome

_LIMITS = {Ending.TIME_LIMIT: "it reached its time limit", Ending.STALLED: "it stalled"}
_SKIPPED = (
    "is left from an earlier render, and the renderer skipped it; "
    "turn on Overwrite in the scene to render it again, or use --skip-existing to keep it"
)
_SKIPPED_IN_PART = (
    "was not written, since the renderer skips a frame that has a picture; "
    "turn on Overwrite in the scene, or move the frame's other files away"
)
_SKIPPED_SPOILED = (
    "may be from a try that failed, and the renderer skipped it; "
    "turn on Overwrite in the scene, or move the file away"
)
_COARSEST_CLOCK_S = 2


class Check(NamedTuple):
    """The arguments for the checker, for one frame."""

    frame: int
    paths: Sequence[str]
    started_at: float | None
    preview: bool


class Judgement(NamedTuple):
    passed: list[int]
    not_passed: dict[int, str]  # and why
    is_free: bool  # those frames are not to blame, so they use no retry


class Attempt:
    def __init__(self, number: int, shot: Shot, piece: Piece, lease: Granted, scene: float | None) -> None:
        self.number, self.piece, self.lease, self.scene = number, piece, lease, scene
        self.log = shot.log_path(piece.frames)
        self.expected = {frame: shot.files(frame) for frame in piece.frames}
        self.before = stamps([self.log, *(path for paths in self.expected.values() for path in paths)])
        self.since: float | None = None  # on the monotonic clock, once the renderer has the piece
        self.started_at = time.time()
        self.frame: int | None = None
        self.percent: float | None = None
        # The rest is filled in when it has ended.
        self.outcome = Outcome(0)
        self.failure: str | None = None
        self.interruption: str | None = None
        self.card_fault = self.wrote_movie = self.is_scenes_fault = False
        self.spoiled = False  # its pictures may be whole but wrong
        self.paths: Mapping[int, Sequence[str]] = self.expected
        self.checks_left = 0
        self.verdicts: dict[int, Verdict] = {}
        self._shot = shot
        self._skipped: set[str] = set()
        self._sound: dict[int, int] = {}  # how many files of each frame were logged before any failure

    @property
    def indexes(self) -> tuple[int, ...]:
        return tuple(index for index, _, _ in self.lease.cards)

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(uuid for _, uuid, _ in self.lease.cards)

    @property
    def fraction(self) -> float | None:
        """How much of the piece is rendered, if the renderer says."""
        frames, part = self.piece.frames, (self.percent or 0) / 100
        if len(frames) == 1:
            return None if self.percent is None else part
        if self.frame is None or self.frame not in frames:
            return None
        return (frames.index(self.frame) + part) / len(frames)

    def end(self, ended: Ended) -> None:
        outcome = self.outcome = ended.outcome
        self.started_at, self.interruption = ended.started_at, ended.free_retry
        self.wrote_movie, self.is_scenes_fault = ended.movie, ended.failure_kind is FailureKind.SCENE
        exit_status = f"exit status {outcome.status}" if outcome.status else None
        self.failure = _LIMITS.get(outcome.code) or ended.card_fault or outcome.failure or exit_status
        self.spoiled = bool(ended.card_fault or outcome.failure)
        if ended.card_fault:  # the daemon has taken the card out of service, so this cannot go on for ever
            self.card_fault, self.interruption = True, ended.card_fault
        self._skipped = {self._shot.absolute(file.path) for file in ended.files if file.skipped}
        logged = files_by_frame(ended.files, self.piece.frames)
        if outcome.failure:
            sound = ((f, files) for f, files in logged.items() if not any(x.after_failure for x in files))
            self._sound = {frame: len(files) for frame, files in sound}
        if self._shot.outputs is not None:  # --output overrules the log
            return
        self.paths = {
            frame: self._main_first(
                [self._shot.absolute(file.path) for file in logged.get(frame, ())], expected
            )
            for frame, expected in self.expected.items()
        }

    def _main_first(self, logged: list[str], expected: Sequence[str]) -> Sequence[str]:
        """The log is trusted over the scene, which a script may have changed. But it may leave a file out."""
        if not logged:
            return expected
        more = [path for path, stamp in stamps(expected).items() if stamp not in (None, self.before[path])]
        if not self._skipped.isdisjoint(set(logged) & set(expected)):
            more = list(expected)  # one picture makes Blender skip the frame, whatever else is missing
        return sorted(dict.fromkeys(logged + more), key=lambda path: path not in expected[:1])

    @property
    def ran_well(self) -> bool:
        return not (self.failure or self.interruption)

    def checks(self) -> Iterator[Check]:
        """After a failure too, since a damaged file must be moved aside and a chunk may be partly done."""
        may_pass = self.ran_well or len(self.piece.frames) > 1
        for frame, paths in self.paths.items():
            if paths and (self.ran_well or any(map(os.path.exists, paths))):
                is_new = may_pass and self._skipped.isdisjoint(paths)
                yield Check(frame, paths, self.started_at if is_new else None, may_pass)

    def _problem(self, frame: int, shot_began_at: float) -> str | None:
        if (verdict := self.verdicts.get(frame)) is None:
            return "the renderer wrote no picture of it" if self.verdicts else None
        missing = [file.path for file in verdict.files if file.fault == Fault.MISSING]
        if missing and any(file.path in self._skipped and not file.fault for file in verdict.files):
            return f"{missing[0]} {_SKIPPED_IN_PART}"
        if verdict.failure:
            return verdict.failure
        # A renderer may skip a picture that this shot made itself, just before it was interrupted.
        oldest_s = self.started_at if self.piece.spoiled else shot_began_at - _COARSEST_CLOCK_S
        old = (f for f in verdict.files if f.path in self._skipped and f.mtime_ns / 1e9 < oldest_s)
        return next((f"{f.path} {_SKIPPED_SPOILED if self.piece.spoiled else _SKIPPED}" for f in old), None)

    def spoiled_files(self, frame: int) -> tuple[int, ...]:
        """The times of the frame's files that read whole, if this try may have made them wrongly."""
        verdict = self.verdicts.get(frame) if self.spoiled else None
        files = (file for file in verdict.files if not file.fault) if verdict else ()
        return tuple(f.mtime_ns for f in files if self.before.get(f.path) != (f.size, f.mtime_ns))

    def _move_bad_files(self) -> set[int]:
        """Gives the frames that only failed because the renderer skipped a bad file, like a placeholder."""
        blocked = set()
        for frame, verdict in self.verdicts.items():
            bad = [file.path for file in verdict.files if file.fault in (Fault.EMPTY, Fault.DAMAGED)]
            moved = [path for path in bad if outputs.move_aside(path)]
            if moved and self._skipped.issuperset(bad):
                blocked.add(frame)
        return blocked

    def _finished_before_failure(self, whole: list[int], files_a_frame: int) -> list[int]:
        if len(whole) == len(self.piece.frames):  # the files do not show where it went wrong
            return [] if self.spoiled else whole[:-1]
        if self.spoiled:  # the renderer may have gone on after the failure, so the log's order decides
            most = max(files_a_frame, *self._sound.values(), 1)
            sound = [frame for frame in whole[:-1] if frame in self._sound]
            return sound if sound and self._sound[sound[-1]] >= most else sound[:-1]
        if not whole:
            return []
        # The renderer may have died between two files of the last frame that it wrote.
        usual = max(files_a_frame, len(self.expected[whole[-1]]), *(len(self.paths[f]) for f in whole[:-1]))
        return whole if 0 < usual <= len(self.paths[whole[-1]]) else whole[:-1]

    def judge(self, shot_began_at: float, files_a_frame: int) -> Judgement:
        """Call once every check has its verdict. `files_a_frame` is how many the shot's last frame had."""
        frames, blocked = self.piece.frames, self._move_bad_files()
        problems = {frame: why for frame in frames if (why := self._problem(frame, shot_began_at))}
        if self.ran_well:
            return Judgement([f for f in frames if f not in problems], problems, problems.keys() <= blocked)
        whole = [frame for frame in frames if frame in self.verdicts and frame not in problems]
        passed = self._finished_before_failure(whole, files_a_frame)
        why = self.interruption or self.failure or ""
        return Judgement(passed, dict.fromkeys(sorted({*frames} - {*passed}), why), bool(self.interruption))
