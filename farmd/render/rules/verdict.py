"""Judges a try: which of its frames have passed, and whether the others use up a retry."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from farmd.render.rules.checks import Fault, FrameCheck, Stamp
from farmd.render.rules.entries import Verdict
from farmd.render.rules.items import Item
from farmd.states import FrameState

_SKIPPED = (
    "is left from an earlier render, and the renderer skipped it; "
    "{} to render it again, or use --skip-existing to keep it"
)
_SKIPPED_IN_PART = (
    "was not written, since the renderer skips a frame that has a picture; "
    "{}, or move the frame's other files away"
)
_SKIPPED_UNTRUSTED = "may be from a try that failed, and the renderer skipped it; {}, or move the file away"
_COARSEST_CLOCK_S = 2


class Evidence(NamedTuple):
    """All that is known of a try that has ended. It needs no disk, so any machine could have sent it."""

    item: Item
    started_at: float
    failure: str | None = None
    interruption: str | None = None  # the try was cut short, through no fault of its frames
    may_be_wrong: bool = False  # the log or the card showed a fault, so whole pictures prove nothing
    expected: Mapping[int, Sequence[str]] = {}
    before: Mapping[str, Stamp | None] = {}  # the expected files, as they were when it began
    skipped: frozenset[str] = frozenset()  # the files that the renderer left as they were
    files_before_failure: Mapping[int, int] = {}  # for each frame that the log had finished by then
    checks: Mapping[int, FrameCheck] = {}
    moved: frozenset[str] = frozenset()  # broken files that are out of the way now

    @property
    def ran_well(self) -> bool:
        return not (self.failure or self.interruption)

    def untrusted_ns(self, frame: int) -> tuple[int, ...]:
        """The times of the frame's files that read whole, if this try may have made them wrongly."""
        check = self.checks.get(frame) if self.may_be_wrong else None
        files = (file for file in check.files if not file.fault) if check else ()
        return tuple(f.mtime_ns for f in files if self.before.get(f.path) != (f.size, f.mtime_ns))


class Judgement(NamedTuple):
    passed: list[int]
    not_passed: dict[int, str]  # and why
    is_free: bool  # those frames are not to blame, so they use no retry


def _problem(tried: Evidence, frame: int, pictures_since: float, cure: str) -> str | None:
    if (check := tried.checks.get(frame)) is None:
        return "the renderer wrote no picture of it" if tried.checks else None
    missing = [file.path for file in check.files if file.fault == Fault.MISSING]
    if missing and any(file.path in tried.skipped and not file.fault for file in check.files):
        return f"{missing[0]} {_SKIPPED_IN_PART.format(cure)}"
    if check.failure:
        return check.failure
    # A renderer may skip a picture that this shot made itself, just before it was interrupted.
    oldest_s, words = pictures_since - _COARSEST_CLOCK_S, _SKIPPED
    if tried.item.is_untrusted:
        oldest_s, words = tried.started_at, _SKIPPED_UNTRUSTED
    old = (file for file in check.files if file.path in tried.skipped and file.mtime_ns / 1e9 < oldest_s)
    return next((f"{file.path} {words.format(cure)}" for file in old), None)


def _was_blocked(tried: Evidence, frame: int) -> bool:
    """The frame only failed because the renderer skipped a broken file, such as a placeholder."""
    broken = tried.checks[frame].broken if frame in tried.checks else []
    return not tried.moved.isdisjoint(broken) and tried.skipped.issuperset(broken)


def _finished_before_failure(tried: Evidence, whole: list[int], files_a_frame: int) -> list[int]:
    if len(whole) == len(tried.item.frames):  # the files do not show where it went wrong
        return [] if tried.may_be_wrong else whole[:-1]
    if tried.may_be_wrong:  # the renderer may have gone on after the failure, so the log's order decides
        logged = tried.files_before_failure
        most = max(files_a_frame, *logged.values(), 1)
        sound = [frame for frame in whole[:-1] if frame in logged]
        return sound if sound and logged[sound[-1]] >= most else sound[:-1]
    if not whole:
        return []
    # The renderer may have died between two files of the last frame that it wrote.
    *earlier, last = (len(tried.checks[frame].files) for frame in whole)
    return whole if 0 < max(files_a_frame, len(tried.expected[whole[-1]]), *earlier) <= last else whole[:-1]


def judge(tried: Evidence, pictures_since: float, files_a_frame: int, cure: str) -> Judgement:
    """`files_a_frame` is how many the shot's last frame had. `cure` makes the renderer overwrite."""
    frames = tried.item.frames
    problems = {frame: why for frame in frames if (why := _problem(tried, frame, pictures_since, cure))}
    if tried.ran_well:
        is_free = all(_was_blocked(tried, frame) for frame in problems)
        return Judgement([frame for frame in frames if frame not in problems], problems, is_free)
    whole = [frame for frame in frames if frame in tried.checks and frame not in problems]
    passed = _finished_before_failure(tried, whole, files_a_frame)
    why = tried.interruption or tried.failure or ""
    return Judgement(passed, dict.fromkeys(sorted({*frames} - {*passed}), why), bool(tried.interruption))


def done_with(verdict: Verdict, check: FrameCheck | None) -> Verdict:
    """The frame is done, with these files. With no check, farmd does not know them."""
    if check is None:
        return verdict._replace(state=FrameState.DONE)
    return verdict._replace(
        state=FrameState.DONE,
        files=tuple(file.path for file in check.files),
        sizes=tuple(file.size for file in check.files),
        checked=not check.unchecked,
        warnings=tuple(check.warnings),
    )
