"""Reads a task's log for its frames, progress, files and failures."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from farmd.profiles.arguments import CommandLine
from farmd.profiles.model import Failure, FailureKind, Profile

# Patterns see only the two ends of a longer line, which bounds both memory and backtracking.
_END_BYTES = 500
_PATTERN_LIMIT_S = 1
_MAX_FILES = 200_000
_COLOUR = r"\x1b\[[0-9;?]{0,40}[A-Za-z]"

_Handler = Callable[[re.Match[str]], None]


def as_path(text: str) -> str:
    """The file that a renderer named, given its bytes as UTF-8 with surrogate escapes.

    A path is bytes to the system, whatever this process's locale. Windows takes only UTF-8, and raises.
    """
    return os.fsdecode(text.encode(errors="surrogateescape"))


class LoggedFile(NamedTuple):
    path: str  # as the renderer printed it, so perhaps relative to the task's folder
    frame: int | None  # None if the log does not say
    skipped: bool  # the file was there already, so the renderer left it
    after_failure: bool = False  # the log had reported a failure by then


class OutputReader:
    """`feed` may be called from one thread per stream, and the attributes read from any.

    Given the command, it also notices a renderer that was told to render and quit without saving an image.
    """

    def __init__(self, profile: Profile, argv: Sequence[str] = ()) -> None:
        self.frame: int | None = None
        self.percent: float | None = None
        self.failure: str | None = None
        self.failure_kind: FailureKind | None = None
        self.movie = False
        self.dropped_patterns: list[str] = []  # those that took too long
        self._profile = profile
        self._files: dict[str, LoggedFile] = {}
        self._awaiting_frame: list[str] = []
        line = CommandLine(profile, argv)
        self._expects_files = line.renders() and line.allows(profile.frames.when, profile.output.quiet_flags)
        self._has_quit = self._paused = False
        self._unfinished: dict[int, bytes] = {}
        self._lock = threading.Lock()
        output = profile.output
        self._handlers: list[tuple[str, _Handler]] = [
            *((pattern, self._on_frame) for pattern in output.frame),
            *((pattern, partial(self._on_phase, True)) for pattern in output.pause),
            *((pattern, partial(self._on_phase, False)) for pattern in output.resume),
            *((pattern, self._on_progress) for pattern in output.progress),
            *((pattern, self._on_done) for pattern in output.done),
            *((pattern, partial(self._on_file, False)) for pattern in output.files),
            *((pattern, partial(self._on_file, True)) for pattern in output.skipped),
            *((pattern, self._on_movie) for pattern in output.movie),
            *((pattern, self._on_quit) for pattern in output.quit),
            *((failure.pattern, partial(self._on_failure, failure)) for failure in output.failures),
        ]
        self._compiled: dict[str, Any] = {}

    @property
    def files(self) -> list[LoggedFile]:
        with self._lock:
            return list(self._files.values())

    def files_after(self, count: int) -> list[LoggedFile]:
        """All but the first `count`, and but those whose frame the log has still to name."""
        with self._lock:
            stop = len(self._files) - count
            newest = islice(reversed(self._files.values()), len(self._awaiting_frame), stop)
            return list(newest)[::-1]

    def feed(self, stream: int, chunk: bytes) -> None:
        with self._lock:
            lines = (self._unfinished.get(stream, b"") + chunk).replace(b"\r", b"\n").split(b"\n")
            if max(map(len, lines)) > 2 * _END_BYTES:
                lines = [_clipped(line) for line in lines]
            self._unfinished[stream] = lines.pop()
            self._read(b"\n".join(lines).decode(errors="surrogateescape"))

    def finish(self) -> None:
        """Read the last lines, which may have no ending."""
        for stream in list(self._unfinished):
            self.feed(stream, b"\n")
        if self._has_quit and self._expects_files and not self.failure:
            self.failure = f"{self._profile.name} ended without saving an image"
            self.failure_kind = FailureKind.OTHER

    def _read(self, text: str) -> None:
        text = re.sub(_COLOUR, "", text)
        # One search of the whole chunk spares most patterns the loop over its lines.
        handlers = [(pattern, handler) for pattern, handler in self._handlers if self._search(pattern, text)]
        for line in text.split("\n") if handlers else ():
            for pattern, handler in handlers:
                if match := self._search(pattern, line):
                    handler(match)

    def _search(self, pattern: str, text: str) -> re.Match[str] | None:
        """Unlike `re`, `regex` has a time limit and lets other threads run, so no pattern hangs a task."""
        if pattern in self.dropped_patterns:
            return None
        if pattern not in self._compiled:
            import regex  # only now, so that the command starts first

            self._compiled[pattern] = regex.compile(pattern, regex.MULTILINE)
        try:
            search = self._compiled[pattern].search
            match: re.Match[str] | None = search(text, timeout=_PATTERN_LIMIT_S, concurrent=True)
        except TimeoutError:
            self.dropped_patterns.append(pattern)
            return None
        return match

    def _on_frame(self, match: re.Match[str]) -> None:
        numbers = _numbers(match)
        if numbers and int(numbers[0]) != self.frame:
            self.percent, self.frame = None, int(numbers[0])
        while self._awaiting_frame:
            path = self._awaiting_frame.pop()
            self._files[path] = self._files[path]._replace(frame=self.frame)

    def _on_phase(self, paused: bool, _: re.Match[str]) -> None:
        self._paused = paused

    def _on_progress(self, match: re.Match[str]) -> None:
        percent = None if self._paused else _percent(_numbers(match))
        if percent is not None:
            self.percent = min(max(percent, self.percent or 0.0), 100.0)

    def _on_done(self, _: re.Match[str]) -> None:
        # Only a new frame resets the percentage, so a log with no progress lines would stay at 100.
        if self.percent is not None:
            self.percent = 100.0

    def _on_file(self, skipped: bool, match: re.Match[str]) -> None:
        self._expects_files = False
        # A path that was cut or is no name here would be reported as missing, though its file may be whole.
        try:
            path = as_path(match[1] or "")
        except UnicodeError:
            return
        if not path or "\0" in path or len(self._files) >= _MAX_FILES:
            return
        if self._profile.output.frame_follows_files:
            self._awaiting_frame += [] if path in self._files else [path]
        known = not (skipped or self._profile.output.frame_follows_files)
        file = LoggedFile(path, self.frame if known else None, skipped, bool(self.failure))
        self._files.setdefault(path, file)

    def _on_movie(self, _: re.Match[str]) -> None:
        self.movie, self._expects_files = True, False

    def _on_quit(self, _: re.Match[str]) -> None:
        self._has_quit = True

    def _on_failure(self, failure: Failure, match: re.Match[str]) -> None:
        """The first failure stands, unless it is of no particular kind and a later line gives the cause."""
        for pattern in (*self._profile.output.files, *self._profile.output.skipped):
            saved = self._search(pattern, match.string)
            if saved and saved.start(1) <= match.start() < saved.end(1):
                return  # the words are part of a picture's path
        if self.failure is None or self.failure_kind is FailureKind.OTHER is not failure.kind:
            self.failure, self.failure_kind = failure.text, failure.kind


def files_by_frame(files: Iterable[LoggedFile], frames: Sequence[int]) -> dict[int, list[LoggedFile]]:
    """Each frame's files. Where the log names no frame, the last fitting number in a file's name does."""
    found: dict[int, list[LoggedFile]] = {}
    for file in files:
        name = re.split(r"[/\\]", file.path)[-1].rpartition(".")[0]
        # A dash may be a minus sign, as in `f-0003.png`, or only a separator.
        numbers = [int(text) for pair in re.findall(r"(-?(\d{1,9}))", name)[::-1] for text in pair]
        numbers = numbers if file.frame is None else [file.frame, *numbers]
        if choices := frames if len(frames) == 1 else [number for number in numbers if number in frames]:
            found.setdefault(choices[0], []).append(file)
    return found


def _clipped(line: bytes) -> bytes:
    return line if len(line) <= 2 * _END_BYTES else line[:_END_BYTES] + b"\0" + line[-_END_BYTES:]


def _numbers(match: re.Match[str]) -> list[float]:
    """The groups that took part, or nothing unless all are numbers of a sane size."""
    try:
        numbers = [float(group) for group in match.groups() if group is not None]
    except ValueError:
        return []
    return numbers if all(abs(number) < 2**31 for number in numbers) else []


def _percent(numbers: list[float]) -> float | None:
    match numbers:
        case [percent]:
            return percent
        case [done, total] if total > 0:
            return 100 * done / total
        case [parts_done, parts, done, total] if parts > 0 and total > 0:
            # Cycles repeats a tile's last sample after counting that tile as done.
            return 100 * (parts_done + done / total % 1) / parts
    return None
