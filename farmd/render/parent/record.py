"""What became of each frame, kept from one run to the next.

A record is a file of JSON lines beside the logs: a heading, then a line each time that a frame's try
ends. A frame's last line counts. Release 1.0.0 wrote one JSON object instead, which is still read.
"""

import contextlib
import glob
import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from farmd.host.system import lock_exclusively
from farmd.protocol import TryAgainError, UsageError
from farmd.render.outputs import flush_folder
from farmd.render.parent.events import FrameReport, FrameState
from farmd.render.rules.ranges import count_frames, parse_frames
from farmd.render.shot import Shot, command_hash
from farmd.text import decode_saved

_VERSION = 2
_MAX_BYTES = 512 << 20
_NUMBER = (int, float)
# What a frame's line may hold. A list's entries are checked, since the file can be edited.
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("frame", "tries"), int),
    **dict.fromkeys(("state", "reason", "lease_id", "log"), str),
    **dict.fromkeys(("seconds", "peak_memory_mib", "scene", "at"), _NUMBER),
    "checked": bool,
}
_LISTS = {"gpu_indexes": int, "files": str, "sizes": int, "warnings": str, "spoiled": int}


class DamagedError(Exception):
    """The file is not a record."""


class _Content(NamedTuple):
    heading: dict[str, Any]
    frames: dict[int, FrameReport]

    @property
    def done(self) -> dict[int, FrameReport]:
        return {frame: report for frame, report in self.frames.items() if report.state == FrameState.DONE}


def _line(report: FrameReport) -> str:
    fields = {name: value for name, value in report._asdict().items() if value not in (None, ())}
    return json.dumps(fields) + "\n"


def _report(line: str) -> FrameReport | None:
    """None for a line that a power cut left unfinished. Its frame is simply rendered again."""
    try:
        fields = json.loads(line)
        plain = {name: fields[name] for name, kind in _FIELDS.items() if isinstance(fields.get(name), kind)}
        lists = {name: tuple(map(kind, fields.get(name, ()))) for name, kind in _LISTS.items()}
        return FrameReport(**{**plain, **lists, "state": FrameState(plain["state"])})
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError, OverflowError):
        return None


def _read(path: str) -> _Content:
    """Raises OSError, DamagedError, or UsageError for a record that a later release wrote."""
    with open(path, "rb") as file:
        text, written_at = decode_saved(file.read(_MAX_BYTES)), os.fstat(file.fileno()).st_mtime
    first, *lines = text.strip().split("\n") if path.endswith(".jsonl") else [text]
    try:
        heading = json.loads(first)
    except (ValueError, RecursionError):
        raise DamagedError from None
    match heading:
        case {"version": int(version)} if version > _VERSION:
            raise UsageError(f"{path} is from a newer farmd; upgrade, or start again with --fresh")
        case {"version": 2, "command": str(), "scenes": str(), "started_at": float() | int()}:
            return _Content(heading, {report.frame: report for report in map(_report, lines) if report})
        case {"version": 1, "command": str(), "scenes": str(), "done": str(done)}:
            with contextlib.suppress(UsageError):
                frames = parse_frames(done) if done.strip() else []
                reports = {frame: FrameReport(frame, FrameState.DONE, tries=1) for frame in frames}
                return _Content({**heading, "started_at": written_at}, reports)
    raise DamagedError


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


def _oldest_first(pattern: str) -> list[str]:
    stamped = ((_stamp(path), path) for path in glob.glob(pattern) if path.endswith((".json", ".jsonl")))
    return [path for _, path in sorted((stamp[1], path) for stamp, path in stamped if stamp)]


def _stem(shot: Shot) -> str:
    return os.path.join(shot.logs, f"record-{shot.hash[:12]}")


def _path(shot: Shot) -> str:
    """A stored shot has a record of its own, which a later run of the same command leaves alone."""
    return f"{_stem(shot)}-{shot.id}.jsonl" if shot.stored else f"{_stem(shot)}.jsonl"


def read_frames(shot: Shot) -> dict[int, FrameReport]:
    """What the shot's record holds at this moment. It takes no lock."""
    try:
        return _read(_path(shot)).frames
    except (OSError, DamagedError):
        return {}


def scene_versions(reports: Iterable[FrameReport]) -> dict[str, list[int]]:
    """The done frames by the version of the scene that they were made from, oldest first."""
    versions: dict[str, list[int]] = {}
    made = [(each.scene, each.frame) for each in reports if each.scene and each.state == FrameState.DONE]
    for saved_at, frame in sorted(made):
        name = time.strftime("saved %Y-%m-%d %H:%M:%S", time.localtime(saved_at))
        versions.setdefault(name, []).append(frame)
    return versions


class Record:
    """A shot's frames in memory, and on the disk after each `flush`."""

    def __init__(self, shot: Shot, scene_paths: Iterable[str]) -> None:
        self.path = _path(shot)
        self.frames: dict[int, FrameReport] = {}
        self.spoiled: dict[int, tuple[int, ...]] = {}  # of earlier runs' frames, as in FrameReport
        self.started_at = time.time()  # of the first run, if this one resumes it
        self._shot, self._hash, self._stem = shot, shot.hash, _stem(shot)
        self._scenes = hashlib.sha256(json.dumps([_stamp(path) for path in scene_paths]).encode()).hexdigest()
        self._lock: int | None = None
        self._unsaved: list[FrameReport] = []
        self._must_rewrite = True

    def lock(self) -> None:
        """Raises TryAgainError if another run of this command has the lock, or OSError."""
        os.makedirs(self._shot.logs, exist_ok=True)
        self._lock = lock_exclusively(f"{self._stem}.lock")
        if self._lock is None:
            raise TryAgainError(f"this command is being rendered already, with its logs in {self._shot.logs}")

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def load(self, frames: Sequence[int]) -> str | None:
        """Take over the frames that earlier runs finished, and say what was decided."""
        if self._shot.stored:
            with contextlib.suppress(FileNotFoundError, DamagedError):
                self._adopt(_read(self.path), frames, only_done=False)
                return None
        if self._shot.fresh:
            return None
        last, paths = None, _oldest_first(f"{glob.escape(self._stem)}*")
        try:
            last = _read(paths[-1]) if paths else None
            if last and last.heading["command"] != self._hash:
                raise DamagedError
        except DamagedError:
            return f"rendering afresh, since the record {paths[-1]} is damaged"
        earlier = [last] if last else []
        if self._shot.resume or self._shot.skip_existing:
            earlier += self._other_ranges(last.heading["started_at"] if last else 0)
        for content in earlier:
            self.spoiled |= {frame: each.spoiled for frame, each in content.frames.items() if each.spoiled}
        if self._shot.resume:
            for content in earlier:
                self._adopt(content, frames, only_done=True)
            return None if earlier else "there is no earlier run of this command to resume"
        if last is None or not last.done:
            return None
        if last.heading["scenes"] != self._scenes:
            return "rendering afresh, since the scene file has changed"
        if last.done.keys() >= set(frames):
            return "rendering afresh, since the last run of this command finished"
        self._adopt(last, frames, only_done=True)
        return None

    def _adopt(self, content: _Content, frames: Sequence[int], only_done: bool) -> None:
        reports = content.done if only_done else content.frames
        self.frames.update({frame: reports[frame] for frame in frames if frame in reports})
        self.started_at = min(self.started_at, content.heading["started_at"])

    def _other_ranges(self, since: float) -> Iterator[_Content]:
        """The runs of this command over other frames. What they did before `since` has been done anew."""
        shot = self._shot
        folder = glob.escape(shot.logs)
        if shot.logs.endswith(
            suffix := f"-{self._hash[:8]}"
        ):  # the default folder, which is one for each range
            folder = f"{glob.escape(shot.logs.removesuffix(suffix))}-*"
        for path in _oldest_first(os.path.join(folder, "record-*")):
            with contextlib.suppress(OSError, DamagedError, UsageError):
                if path.startswith(self._stem) or os.path.getmtime(path) < since:
                    continue
                heading, frames = content = _read(path)
                # Release 1.0.0 kept only a hash that includes the range, which a finished run gives away.
                finished = command_hash(shot.folder, shot.argv, frames)
                if heading.get("any_range") == self._any_range or heading["command"] == finished:
                    yield content

    @property
    def _any_range(self) -> str:
        return command_hash(self._shot.folder, self._shot.argv, ())

    def resumption(self, total: int, done: int) -> str:
        if done == total:
            return "nothing is missing: the last run of this command finished"
        return (
            f"resuming: {done} of {total} done earlier, {count_frames(total - done)} missing "
            "(--fresh renders them all)"
        )

    def put(self, report: FrameReport) -> None:
        self.frames[report.frame] = report
        if not self._must_rewrite:
            self._unsaved.append(report)

    def restart_clock(self) -> None:
        """From now on, no picture that exists already counts as this shot's work."""
        self.started_at, self._must_rewrite = time.time(), True

    def flush(self) -> None:
        """Returns once the disk has it. Raises OSError, and then the next call makes up for this one."""
        reports, self._unsaved = self._unsaved, []
        if not (reports or self._must_rewrite):
            return
        if not self._must_rewrite:
            self._must_rewrite = True  # if this write fails, it may leave half a line
            # Mode "a" would make a deleted record again, without its heading.
            with contextlib.suppress(FileNotFoundError):
                self._write(self.path, "r+", map(_line, reports))
                self._must_rewrite = False
        if self._must_rewrite:
            self._rewrite()

    @staticmethod
    def _write(path: str, mode: str, lines: Iterable[str]) -> None:
        with open(path, mode, encoding="utf-8") as file:
            file.seek(0, os.SEEK_END)
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())

    def _rewrite(self) -> None:
        """All at once, so that a kill leaves the old record or the new."""
        self._must_rewrite = True
        if not os.path.exists(f"{self._stem}.lock"):  # the folder was deleted
            self.close()
            with contextlib.suppress(TryAgainError):
                self.lock()
        heading = {
            "version": _VERSION,
            "command": self._hash,
            "any_range": self._any_range,
            "scenes": self._scenes,
            "started_at": self.started_at,
        }
        self._write(f"{self.path}.new", "w", [json.dumps(heading) + "\n", *map(_line, self.frames.values())])
        os.replace(f"{self.path}.new", self.path)
        flush_folder(self._shot.logs)
        self._must_rewrite = False
