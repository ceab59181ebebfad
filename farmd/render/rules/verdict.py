"""Judges a try: which of its frames have passed, and whether the others use up a retry."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from farmd.render.rules.checks import FrameCheck
from farmd.render.rules.entries import Verdict
from farmd.render.rules.items import Item
from farmd.states import FrameState

_SKIPPED = "is left from an earlier render, and the renderer skipped it; {}, or move the file away"


class Evidence(NamedTuple):
    """All that is known of a try that has ended. It needs no disk, so any machine could have sent it."""

    item: Item
    started_at: float
    failure: str | None = None
    interruption: str | None = None  # the try was cut short, through no fault of its frames
    may_be_wrong: bool = False  # the log or the card showed a fault, so whole pictures prove nothing
    expected: Mapping[int, Sequence[str]] = {}
    skipped: frozenset[str] = frozenset()  # the files that the renderer left as they were
    may_keep: frozenset[int] = frozenset()  # the frames for which such a picture will do
    files_before_failure: Mapping[int, int] = {}  # for each frame that the log had finished by then
    checks: Mapping[int, FrameCheck] = {}

    @property
    def ran_well(self) -> bool:
        return not (self.failure or self.interruption)


class Judgement(NamedTuple):
    passed: list[int]
    not_passed: dict[int, str]  # and why
    is_free: bool  # those frames are not to blame, so they use no retry


def _problem(tried: Evidence, frame: int, cure: str) -> str | None:
    if (check := tried.checks.get(frame)) is None:
        return "the renderer wrote no picture of it" if tried.checks else None
    if check.failure or frame in tried.may_keep:
        return check.failure
    return next((f"{f.path} {_SKIPPED.format(cure)}" for f in check.files if f.path in tried.skipped), None)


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


def judge(tried: Evidence, files_a_frame: int, cure: str) -> Judgement:
    """`files_a_frame` is how many the shot's last frame had. `cure` makes the renderer overwrite."""
    frames = tried.item.frames
    problems = {frame: why for frame in frames if (why := _problem(tried, frame, cure))}
    if tried.ran_well:
        return Judgement([frame for frame in frames if frame not in problems], problems, is_free=False)
    whole = [frame for frame in frames if frame in tried.checks and frame not in problems]
    passed = _finished_before_failure(tried, whole, files_a_frame)
    why = tried.interruption or tried.failure or ""
    return Judgement(passed, dict.fromkeys(sorted({*frames} - {*passed}), why), bool(tried.interruption))


def done_with(verdict: Verdict, check: FrameCheck | None) -> Verdict:
    """The frame is done, with these files. With no check, farmd does not know them."""
    if check is None:
        return verdict._replace(state=FrameState.DONE)
    known = tuple(file.fingerprint for file in check.files if file.fingerprint)
    return verdict._replace(
        state=FrameState.DONE,
        files=tuple(file.path for file in check.files),
        sizes=tuple(file.size for file in check.files),
        fingerprints=known if len(known) == len(check.files) else (),
        checked=not check.unchecked,
        warnings=tuple(check.warnings),
    )
