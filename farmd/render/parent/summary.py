"""A shot's counts and speed, and the sentences that say how far it is and how it ended."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from farmd.render.parent.events import FrameReport, FrameState, ShotState, ShotStatus
from farmd.render.parent.record import scene_versions
from farmd.render.pictures.files import stamps
from farmd.render.rules.ranges import count_frames, format_frames, name_frames
from farmd.render.shot import Shot
from farmd.text import format_duration, format_pace, name_gpus

_LISTED = 10
_RECEIPTS = {"stray": "ran on ANOTHER card than the leased one", "unused": "never touched a GPU"}
_FRAMES_FOR_A_RATE = 8
_NOTABLE_WAIT = 0.05  # of the shot's time; above it, the rate would seem to contradict that time


class Tally:
    """Running counts, so that a frame costs the same at the end of a long shot as at its start."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.rendered = self.kept = 0  # by this run; pictures that it found whole
        self.active_s = 0.0  # spent rendering, rather than queued or paused
        self.busy_s = self.measured_s = 0.0
        self.cards: dict[str, tuple[int, str]] = {}  # the index and name of each that it has leased
        self.used: set[int] = set()  # the indexes of those that began a frame
        self.simulated = False
        self.dropped: list[str] = []
        self.receipts: dict[str, list[int]] = {verdict: [] for verdict in _RECEIPTS}
        self._counts: Counter[str] = Counter()
        self._frames_s = 0.0

    @staticmethod
    def _kinds(report: FrameReport | None) -> list[str]:
        if report is None or report.state != FrameState.DONE:
            return ["failed"] if report and report.state == FrameState.FAILED else []
        return ["done", *["unchecked"] * (not report.checked), *["suspect"] * bool(report.warnings)]

    def replace(self, old: FrameReport | None, new: FrameReport) -> None:
        self._counts.subtract(self._kinds(old))
        self._counts.update(self._kinds(new))

    def add_rendered(self, frame: int, seconds: float, receipt: str) -> None:
        self.rendered += 1
        self._frames_s += seconds
        if receipt in self.receipts:
            self.receipts[receipt].append(frame)

    @property
    def done(self) -> int:
        return self._counts["done"]

    @property
    def failed(self) -> int:
        return self._counts["failed"]

    def counts(self) -> ShotStatus:
        return ShotStatus(
            ShotState.RENDERING,
            frames_total=self.total,
            frames_done=self.done,
            frames_failed=self.failed,
            frames_unchecked=self._counts["unchecked"],
            frames_suspect=self._counts["suspect"],
            frames_per_hour=3600 * self.rendered / self.active_s if self.rendered and self.active_s else None,
            mean_load_percent=100 * self.busy_s / self.measured_s if self.measured_s else None,
            frame_s=self._frames_s / self.rendered if self.rendered else None,
        )

    def left_s(self, under_way: Sequence[tuple[int, float, float | None]]) -> float | None:
        """If the pace holds. `under_way` has each running try's frames, seconds and finished fraction."""
        missing = self.total - self.done - self.failed
        guesses = [spent_s / part / count for count, spent_s, part in under_way if part and part >= 0.05]
        if not missing or not (self.rendered or guesses):
            return None
        frame_s = self._frames_s / self.rendered if self.rendered else sum(guesses) / len(guesses)
        rests_s = [max(count * frame_s - spent_s, 0) for count, spent_s, _ in under_way]
        ahead = missing - sum(count for count, _, _ in under_way)
        if min(self.rendered, ahead) >= _FRAMES_FOR_A_RATE:  # this includes the gaps between frames
            return missing * self.active_s / self.rendered
        return max([(ahead * frame_s + sum(rests_s)) / max(len(rests_s), 1), *rests_s])


def name_cards(indexes: Iterable[int], simulated: bool) -> str:
    return name_gpus(sorted(indexes)) + (" (simulated)" if simulated else "")


def _name_done(status: ShotStatus) -> str:
    unchecked = f" ({status.frames_unchecked} unchecked)" if status.frames_unchecked else ""
    return f"{status.frames_done} of {status.frames_total} done{unchecked}"


def outlook(status: ShotStatus, left_s: float | None) -> str:
    parts = [_name_done(status)]
    if status.frames_failed:
        parts.append(f"{status.frames_failed} failed")
    if left_s is not None:
        finish = time.localtime(time.time() + left_s)
        clock = time.strftime("%H:%M" if left_s < 43_200 else "%a %H:%M", finish)
        parts.append(f"{format_duration(left_s)} left, finish at {clock}")
    return ", ".join(parts)


def result(shot: Shot, tally: Tally, spent_s: float) -> Iterator[str]:
    status = tally.counts()
    if tally.kept:
        yield f"kept {count_frames(tally.kept)} whose pictures were there and whole"
    if tally.used:
        cards = name_cards(tally.used, tally.simulated)
        yield (
            f"rendered {count_frames(tally.rendered)} in {format_duration(spent_s)} on {cards}; "
            f"{_name_done(status)}; logs in {shot.shown(shot.logs)}"
        )
    if (rate := status.frames_per_hour) is not None:
        load = "unknown" if status.mean_load_percent is None else f"{status.mean_load_percent:.0f}%"
        pace = format_pace(rate)
        if (waited_s := spent_s - tally.active_s) > _NOTABLE_WAIT * spent_s:
            pace += f", not counting {format_duration(waited_s)} without a card"
        yield f"{pace}; the cards' mean load was {load}"


def _first_few(lines: Sequence[str], rest: str) -> Iterator[str]:
    yield from lines[:_LISTED]
    if len(lines) > _LISTED:
        yield f"and {len(lines) - _LISTED} more{rest}"


def _doubts(shot: Shot, tally: Tally, done: Sequence[FrameReport]) -> Iterator[str]:
    for verdict, frames in tally.receipts.items():
        if frames:
            yield f"{count_frames(len(frames))} {_RECEIPTS[verdict]}: {format_frames(frames)}"
    for card in tally.dropped:
        yield f"{card} was dropped from this shot, since it failed frames that passed on other cards"
    if (unknown := [each for each in done if not each.files]) and shot.outputs != ():
        yield (
            f"{count_frames(len(unknown))} unchecked, since farmd does not know the files; "
            "name them with --output, as in --output out/shot.####.exr"
        )
    if len(versions := scene_versions(done)) > 1:
        made = "; ".join(f"{name_frames(frames)} from the one {name}" for name, frames in versions.items())
        yield f"the scene was saved during the shot: {made}"
    suspects = [f"frame {each.frame}: {warning}" for each in done for warning in each.warnings]
    yield from _first_few(suspects, f" on {name_frames([each.frame for each in done if each.warnings])}")


def _changes_on_disk(done: Sequence[FrameReport]) -> Iterator[str]:
    """Since each frame was checked, somebody or another shot may have deleted or replaced its pictures."""
    gone, changed = [], []
    for report in done:
        sizes = [stamp and stamp.size for stamp in stamps(report.files).values()]
        if None in sizes:
            gone.append(report.frame)
        elif len(sizes) == len(report.sizes) and tuple(sizes) != report.sizes:
            changed.append(report.frame)
    if gone:
        yield f"the pictures of {name_frames(gone)} have been moved or deleted since they were checked"
    if changed:
        yield f"the pictures of {name_frames(changed)} have been changed since they were checked"


def problems(shot: Shot, tally: Tally, reports: Mapping[int, FrameReport]) -> Iterator[str]:
    in_order = [reports[frame] for frame in sorted(reports)]
    done = [report for report in in_order if report.state == FrameState.DONE]
    yield from (f"warning: {doubt}" for doubt in _doubts(shot, tally, done))
    yield from (f"warning: {change}" for change in _changes_on_disk(done))
    if mended := [report.frame for report in done if report.tries > 1]:
        yield f"{name_frames(mended)} failed at first, and then passed"
    failures: dict[tuple[str | None, str], list[int]] = {}
    for report in in_order:
        if report.state == FrameState.FAILED:
            failures.setdefault((report.reason, report.log or shot.logs), []).append(report.frame)
    lines = [
        f"{name_frames(frames)}: {why}; see {shot.shown(log)}" for (why, log), frames in failures.items()
    ]
    yield from _first_few(lines, ", with their logs in the same folder")
    if failed := [frame for frames in failures.values() for frame in frames]:
        yield f"{count_frames(len(failed))} failed: --frames {format_frames(failed)}"
    if 0 < tally.done < tally.total and not shot.stored:
        yield f"the same command again renders only the missing {count_frames(tally.total - tally.done)}"
