"""A shot's frames: which need rendering, what each try came to, and who is told."""

import bisect
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, Protocol

from farmd.protocol import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND, EXIT_USAGE
from farmd.render import outputs
from farmd.render.checker import Checker, Verdict
from farmd.render.parent.attempt import Attempt, Judgement
from farmd.render.parent.daemon_link import DaemonLink
from farmd.render.parent.events import FrameReport, FrameState, Listener
from farmd.render.parent.record import Record
from farmd.render.parent.summary import Tally, name_cards, outlook
from farmd.render.pictures.files import Fault, quick_check, stamps
from farmd.render.rules.ranges import chunks, format_chunk, name_chunk, name_frames, parse_frames
from farmd.render.rules.schedule import FAILURES_TO_DROP, Cards, Piece, Schedule
from farmd.render.scene.command import FrameCommand
from farmd.render.shot import Shot
from farmd.text import format_duration

EXIT_FRAMES_FAILED = 1
_SCENE_FAULTS_TO_STOP = 3
_NEIGHBOURS_EACH_WAY = 3
_OLD_FRAMES_READ_AT_ONCE = 2  # so that new frames do not wait behind thousands of them
_GONE = "{} had been done, but the files are missing now"


class Services(NamedTuple):
    """What the engine lends to each shot."""

    listener: Listener
    checker: Checker[Callable[[Verdict], None]]
    link: DaemonLink


class Controls(Protocol):
    def give_up(self, status: int, why: str) -> None:
        """Start no more frames, and fail the shot once the running ones have ended."""

    def pause_for_room(self, folder: str, needed_bytes: int) -> None: ...

    def cards(self) -> Cards: ...


class Progress:
    def __init__(self, shot: Shot, services: Services, controls: Controls) -> None:
        """Raises TryAgainError if the command is being rendered already, UsageError or OSError."""
        self.shot, self._services, self._controls = shot, services, controls
        self.command = FrameCommand(shot.prepared.profile, shot.cold_argv or shot.argv)
        frames = parse_frames(shot.frames)
        self.record = Record(shot, map(shot.absolute, self.command.scene_paths(frames)))
        self.tally = Tally(len(frames))
        self.schedule = Schedule()
        self.running: dict[int, Attempt] = {}  # by number, from `Ready` to `Ended`
        self._in_order = sorted(frames)
        self.unjudged = 0  # tries that have ended, and whose files are being read
        self._to_read: deque[FrameReport] = deque()  # pictures from before, which may spare a render
        self._reading = 0
        self._undecided: set[int] = set()  # their frames, until the verdict or a redo
        self._redone_at: dict[int, float] = {}  # frames that a redo named before they had ended
        self._unpublished: list[FrameReport] = []
        self._warned: set[str] = set()
        self._failed_by_scene: set[int] = set()
        self._frame_of_file: dict[str, int] = {}
        self._last_done = FrameReport(0, FrameState.DONE)
        self._may_save = shot.stored  # an earlier run's record is kept until a frame starts
        self.record.lock()
        try:
            self._take_stock(frames, self.record.load(frames))
        except BaseException:
            self.record.close()
            raise

    @property
    def is_checking(self) -> bool:
        return bool(self.unjudged or self._reading or self._to_read)

    def say(self, text: str, important: bool = False) -> None:
        self._services.listener.message(self.shot, text, important)

    def warn(self, text: str, attempt: Attempt | None = None) -> None:
        """Once, however many frames it holds for; each one's log has it."""
        if text not in self._warned:
            self._warned.add(text)
            self.say(f"warning: {self.name(attempt)}: {text}" if attempt else f"warning: {text}", True)

    def name(self, attempt: Attempt) -> str:
        return f"{name_chunk(attempt.piece.frames)} on {name_cards(attempt.indexes, attempt.lease.simulated)}"

    def _take_stock(self, frames: Sequence[int], news: str | None) -> None:
        earlier, self.record.frames = self.record.frames, {}
        missing: list[FrameReport] = []
        for frame in frames:
            report = earlier.get(frame, FrameReport(frame, FrameState.QUEUED))
            files = report.files or tuple(self.shot.files(frame))
            was_done = report.state == FrameState.DONE
            sizes = report.sizes if len(report.sizes) == len(files) else (None,) * len(files)
            if _holds_spoiled_file(files, spoiled := self.record.spoiled.get(frame, ())):
                missing.append(FrameReport(frame, FrameState.QUEUED, spoiled=spoiled))
                self._set(missing[-1])
            elif report.state == FrameState.FAILED or (was_done and not any(map(quick_check, files, sizes))):
                self._set(report)
            elif (was_done or (self.shot.skip_existing and frame not in earlier)) and _all_exist(files):
                # A picture that has changed may have been repaired by hand, so it is read, not replaced.
                self._to_read.append(report._replace(files=files))
                self._undecided.add(frame)
            elif was_done:
                missing.append(FrameReport(frame, FrameState.QUEUED))
            else:
                missing.append(report)
                if frame in earlier:
                    self._set(report)
        self._queue(missing)
        if news:
            self.say(news)
        elif earlier and not (self.shot.stored and self.tally.done == len(frames)):
            self.say(self.record.resumption(len(frames), self.tally.done))
        if gone := [m.frame for m in missing if earlier.get(m.frame, m) != m and not m.spoiled]:
            self.say(_GONE.format(name_frames(gone)), True)
        self._read_old_frames()

    def _pieces(self, frames: Sequence[int]) -> Iterable[range]:
        return chunks(frames, self.shot.chunk, self.command.takes_steps)

    def _queue(self, reports: Iterable[FrameReport]) -> None:
        for (tries, spoiled), alike in groupby(reports, key=lambda each: (each.tries, bool(each.spoiled))):
            pieces = self._pieces([report.frame for report in alike])
            self.schedule.untried.extend(Piece(chunk, tries, spoiled=spoiled) for chunk in pieces)

    def _read_old_frames(self) -> None:
        while self._to_read and self._reading < _OLD_FRAMES_READ_AT_ONCE:
            self._reading += 1
            report = self._to_read.popleft()
            self._services.checker.check(partial(self._on_old_frame, report), report.files, None)

    def _on_old_frame(self, report: FrameReport, verdict: Verdict) -> None:
        self._reading -= 1
        if report.frame not in self._undecided:
            pass  # it is being rendered again
        elif verdict.failure:
            for file in verdict.files:
                if file.fault in (Fault.EMPTY, Fault.DAMAGED):
                    outputs.move_aside(file.path)
            self.say(f"frame {report.frame} is rendered again: {verdict.failure}")
            self._queue([FrameReport(report.frame, FrameState.QUEUED)])
        else:
            self.tally.kept += 1
            self._set(_with_verdict(report._replace(state=FrameState.DONE), verdict))
        self._undecided.discard(report.frame)
        self._read_old_frames()

    def forget_old_frames(self) -> None:
        """For a shot that is stopping. What the record said of them still holds for the next run."""
        while self._to_read:
            report = self._to_read.pop()
            if report.state == FrameState.DONE and report.frame in self._undecided:
                self.record.put(report)

    def redo(self, frames: Iterable[int] | None) -> None:
        """Render these again, or else the failed ones. One that is running goes again when it has ended."""
        known = self.record.frames
        ended = (FrameState.FAILED,) if frames is None else (FrameState.FAILED, FrameState.DONE)
        asked = sorted(known) if frames is None else dict.fromkeys(frames)
        chosen = [f for f in asked if f in self._undecided or (f in known and known[f].state in ended)]
        if frames is not None:
            self._redone_at |= dict.fromkeys(set(asked).difference(chosen), time.monotonic())
        self._undecided.difference_update(chosen)
        self.record.restart_clock()
        self._queue_again(chosen)

    def queue_deleted_frames(self) -> None:
        """For the end of a pause, in which an artist may have thrown pictures away."""
        done = (each for each in self.record.frames.values() if each.state == FrameState.DONE and each.files)
        if gone := sorted(each.frame for each in done if not _all_exist(each.files)):
            self.say(_GONE.format(name_frames(gone)), True)
            self._queue_again(gone)

    def _queue_again(self, frames: Iterable[int]) -> None:
        reports = [FrameReport(frame, FrameState.QUEUED) for frame in frames]
        for report in reports:
            self._set(report)
        self._queue(reports)

    def _set(self, report: FrameReport) -> None:
        self.tally.replace(self.record.frames.get(report.frame), report)
        self.record.put(report._replace(preview=None))
        self._unpublished.append(report)

    def flush(self) -> None:
        """Listeners hear of a frame only once the record has it."""
        try:
            if self._may_save:
                self.record.flush()
        except OSError as error:
            self.warn(f"cannot save {self.shot.shown(self.record.path)} ({error.strerror})")
        reports, self._unpublished = self._unpublished, []
        for report in reports:
            self._services.listener.frame_changed(self.shot, report)

    def started(self, attempt: Attempt) -> None:
        attempt.since, self._may_save = time.monotonic(), True
        self.tally.used.update(attempt.indexes)
        if self.shot.may_know_files:
            self._services.checker.start()
        self._services.listener.step(self.shot, f"{self.name(attempt)} started")
        for frame in attempt.piece.frames:
            self._unpublished.append(self._report(attempt, frame, FrameState.RENDERING))

    def _report(self, attempt: Attempt, frame: int, state: FrameState) -> FrameReport:
        last = self.record.frames.get(frame)
        return FrameReport(
            frame,
            state,
            tries=attempt.piece.failures + 1,
            reason=last.reason if last and attempt.piece.failures else None,
            gpu_indexes=attempt.indexes,
            lease_id=attempt.lease.lease_id,
            seconds=round(attempt.outcome.duration_s / len(attempt.piece.frames), 3) or None,
            peak_memory_mib=attempt.outcome.peak_memory_mib,
            log=attempt.log,
            scene=attempt.scene,
            at=round(time.time(), 3),
        )

    def ended(self, attempt: Attempt) -> None:
        """Its files are read in the background, and then it is judged."""
        del self.running[attempt.number]
        self.unjudged += 1
        is_part = len(attempt.piece.frames) < self.tally.total and self.command.differs_only_in_frames
        if attempt.wrote_movie and is_part:  # the scene could not be asked beforehand
            attempt.failure = "the scene writes a movie, which each start of the renderer replaces"
            self._controls.give_up(EXIT_USAGE, f"{attempt.failure}; render pictures, and add --movie FILE")
        for frame, paths, started_at, preview in attempt.checks():
            attempt.checks_left += 1
            on_verdict = partial(self._on_verdict, attempt, frame)
            before = {path: attempt.before[path] for path in paths if path in attempt.before}
            self._services.checker.check(on_verdict, paths, started_at, before, preview)
        if not attempt.checks_left:
            self._judge(attempt)

    def _on_verdict(self, attempt: Attempt, frame: int, verdict: Verdict) -> None:
        attempt.verdicts[frame] = verdict
        attempt.checks_left -= 1
        if not attempt.checks_left:
            self._judge(attempt)

    def _judge(self, attempt: Attempt) -> None:
        self.unjudged -= 1
        judged = attempt.judge(self.record.started_at, len(self._last_done.files))
        if judged.not_passed and not judged.is_free and (folder := self._full_disk(attempt)):
            why = f"the disk of {folder} is full"
            judged = Judgement(judged.passed, dict.fromkeys(judged.not_passed, why), is_free=True)
            self._controls.pause_for_room(folder, outputs.room_needed(sum(self._last_done.sizes)))
        for frame in judged.passed:
            self._pass(attempt, frame)
        again = self._retry(attempt, judged) if judged.not_passed else []
        passed_on = () if judged.not_passed else attempt.uuids
        for uuid in self.schedule.settle(attempt.piece, passed_on, again):
            card = name_cards([self.tally.cards[uuid][0]], False)
            self.tally.dropped.append(card)
            self.say(f"{card} failed {FAILURES_TO_DROP} frames that passed elsewhere, and gets no more", True)
        if not judged.not_passed:
            took, left_s = format_duration(attempt.outcome.duration_s), self.left_s()
            step = f"{self.name(attempt)} took {took}; {outlook(self.tally.counts(), left_s)}"
            self._services.listener.step(self.shot, step)
        self._tell_daemon(attempt, judged, bool(again))
        redone = [f for f in attempt.piece.frames if self._redone_at.pop(f, 0) > (attempt.since or 0)]
        self._queue_again(f for f in redone if self.record.frames[f].state != FrameState.QUEUED)

    def _full_disk(self, attempt: Attempt) -> str | None:
        paths = [path for paths in attempt.paths.values() for path in paths] or self._last_done.files
        log_size = before.size if (before := attempt.before[attempt.log]) else 0
        is_logged = outputs.log_says_disk_is_full(attempt.log, log_size)
        if not paths and is_logged:
            paths = [os.path.join(self.shot.folder, "")]
        if folder := outputs.full_folder(paths, sum(self._last_done.sizes)):
            return folder
        # A quota does not show as a full disk. A terminal's shot would wait for ever, so it fails instead.
        return os.path.dirname(paths[0]) if is_logged and self.shot.stored else None

    def _pass(self, attempt: Attempt, frame: int) -> None:
        report = self._report(attempt, frame, FrameState.DONE)
        if verdict := attempt.verdicts.get(frame):
            report = self._last_done = _with_verdict(report, verdict)
            if verdict.unchecked:
                self.warn(f"frame {frame} is unchecked: {verdict.unchecked}")
        self._set(report)
        self.tally.add_rendered(frame, report.seconds or 0, attempt.outcome.verdict)
        if report.files:
            self._refuse_overwriting(attempt, report)
            self._compare_sizes(frame)

    def _refuse_overwriting(self, attempt: Attempt, report: FrameReport) -> None:
        """For what only the log shows. Where the files are known beforehand, the shot never starts."""
        writers = {path: self._frame_of_file.setdefault(path, report.frame) for path in report.files}
        if path := next((path for path, other in writers.items() if other not in attempt.piece.frames), None):
            other = writers[path]
            why = f"frames {other} and {report.frame} were both written to {path}"
            for frame in (other, report.frame):
                lost = self.record.frames[frame]
                self._set(lost._replace(state=FrameState.FAILED, reason=why, files=(), sizes=()))
            self._controls.give_up(EXIT_USAGE, f"{why}; put the frame's number in the output's name")

    def _around(self, frame: int) -> list[FrameReport]:
        at, known = bisect.bisect_left(self._in_order, frame), self.record.frames
        near = self._in_order[max(at - _NEIGHBOURS_EACH_WAY, 0) : at + _NEIGHBOURS_EACH_WAY + 1]
        return [known[f] for f in near if f in known and known[f].state == FrameState.DONE and known[f].sizes]

    def _compare_sizes(self, frame: int) -> None:
        """The neighbours too, since they may have finished before there was anything to compare them with."""
        for report in self._around(frame):
            if not report.warnings:
                sizes = [other.sizes[0] for other in self._around(report.frame) if other is not report]
                if oddity := outputs.odd_size(report.sizes[0], sizes):
                    self._set(report._replace(warnings=(f"{report.files[0]} {oddity}",)))

    def _retry(self, attempt: Attempt, judged: Judgement) -> list[Piece]:
        """Record the frames that did not pass, and give the pieces in which they go again."""
        piece, why = attempt.piece, next(iter(judged.not_passed.values()))
        fatal = None if judged.is_free else self._fails_every_frame(attempt)
        again = judged.is_free or (piece.failures < self.shot.retries and not fatal)
        piece = piece._replace(spoiled=piece.spoiled or attempt.spoiled)
        if judged.is_free:
            self.say(f"{self.name(attempt)} goes back into the queue ({why})")
        else:
            failed_on = (*piece.failed_on, *attempt.uuids)
            piece = piece._replace(
                failures=piece.failures + 1, failed_on=failed_on, failed_at=time.monotonic()
            )
            self.say(f"{self.name(attempt)} failed ({why}){'; it gets another try' if again else ''}", True)
        for frame, reason in judged.not_passed.items():
            report = self._report(attempt, frame, FrameState.QUEUED if again else FrameState.FAILED)
            spoiled = attempt.spoiled_files(frame) or self.record.frames.get(frame, report).spoiled
            self._set(report._replace(tries=piece.failures, reason=reason, spoiled=spoiled))
        if fatal:
            self._controls.give_up(*fatal)
        return [piece._replace(frames=chunk) for chunk in self._pieces([*judged.not_passed]) if again]

    def _fails_every_frame(self, attempt: Attempt) -> tuple[int, str] | None:
        """The status and the reason to stop with, if every frame would fail in the same way."""
        if self.tally.rendered:
            return None
        if attempt.outcome.status in (EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND):
            return attempt.outcome.status, "the command, or a program that it calls, cannot be run"
        if attempt.spoiled and (scene := self.command.missing_scene(self.shot.folder)):
            return EXIT_USAGE, f"there is no file {scene}"
        if attempt.is_scenes_fault and self.command.differs_only_in_frames:
            self._failed_by_scene.add(attempt.piece.frames[0])
            if len(self._failed_by_scene) >= _SCENE_FAULTS_TO_STOP:
                return EXIT_FRAMES_FAILED, f"the shot stops, since every frame fails alike: {attempt.failure}"
        return None

    def _tell_daemon(self, attempt: Attempt, judged: Judgement, retried: bool) -> None:
        is_stopped = judged.is_free and not attempt.card_fault
        outcome = "finished" if not judged.not_passed else "stopped" if is_stopped else "failed"
        verdicts = [attempt.verdicts.get(frame) for frame in attempt.piece.frames]
        body = {
            "frame": format_chunk(attempt.piece.frames),
            "attempt": attempt.piece.failures + 1,
            "outcome": outcome,
            "failure": next(iter(judged.not_passed.values()), None),
            "duration_s": attempt.outcome.duration_s or None,
            "checked": all(verdict and not verdict.unchecked for verdict in verdicts),
            "retried": retried,
        }
        self._services.link.report_try(attempt.lease, attempt.number, body)

    def left_s(self) -> float | None:
        now = time.monotonic()
        under_way = [
            (len(a.piece.frames), now - a.since, a.fraction) for a in self.running.values() if a.since
        ]
        return self.tally.left_s(under_way)


def _holds_spoiled_file(paths: Sequence[str], spoiled: Sequence[int]) -> bool:
    """A picture that somebody has made again since then has another time. Unknown files may be spoiled."""
    if not (spoiled and paths):
        return bool(spoiled)
    return any(stamp and stamp.mtime_ns in spoiled for stamp in stamps(paths).values())


def _all_exist(paths: Sequence[str]) -> bool:
    return bool(paths) and all(map(os.path.exists, paths))


def _with_verdict(report: FrameReport, verdict: Verdict) -> FrameReport:
    return report._replace(
        files=tuple(file.path for file in verdict.files),
        sizes=tuple(file.size for file in verdict.files),
        checked=not verdict.unchecked,
        warnings=tuple(verdict.warnings),
        preview=verdict.preview,
    )
