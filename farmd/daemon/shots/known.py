"""One shot as the daemon keeps it: a letter for each frame, and what can be read from those letters."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from farmd import replies
from farmd.states import FrameState, ShotState

# The most notable first, since a long shot's strip shows one letter for a group of frames.
LETTERS = {
    FrameState.FAILED: b"f",
    FrameState.SUSPECT: b"s",
    FrameState.RENDERING: b"r",
    FrameState.WAITING: b"w",
    FrameState.UNCHECKED: b"u",
    FrameState.DONE: b"d",
}
ENDED = (ShotState.DONE, ShotState.FAILED, ShotState.CANCELLED)
_STRIP_LETTERS, _SAMPLES = 240, 8
_CURES = {
    True: "Its `farmd render` has stopped. Run the same command with `--resume` to go on.",
    False: "Its runner has stopped. It goes on when its user runs `farmd shots`.",
}


@dataclass(frozen=True)
class KnownShot:
    """Its fields are the columns of the table `shots`."""

    id: str
    user: str | None
    created_at: float
    reported_at: float
    ranges: list[list[int]]  # first, last and step, in rising order
    letters: bytes
    pictured: bytes  # 1 for each frame that has a preview
    name: str = ""
    state: str = ShotState.QUEUED
    runner: str = ""
    priority: int = 0
    foreground: bool = False
    version: int = 0
    request: str | None = None
    note: str | None = None
    logs: str | None = None
    movie: str | None = None
    fps: float | None = None
    frames_per_hour: float | None = None
    finish_at: float | None = None
    ended_at: float | None = None
    latest_preview: int | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def _spans(self) -> list[range]:
        return [range(first, last + 1, step) for first, last, step in self.ranges]

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self._spans), initial=0))

    def position(self, frame: int) -> int | None:
        """Where this frame's letter is, if the shot has that frame."""
        at = bisect_right(self._spans, frame, key=lambda span: span.start) - 1
        return self._offsets[at] + self._spans[at].index(frame) if frame in self._spans[at] else None

    def frame_at(self, position: int) -> int:
        at = bisect_right(self._offsets, position) - 1
        return self._spans[at][position - self._offsets[at]]

    def _groups(self, most: int) -> list[tuple[int, int]]:
        total = len(self.letters)
        count = min(most, total)
        return [(total * number // count, total * (number + 1) // count) for number in range(count)]

    def _reply(self, letters: bytes, **changed: Any) -> replies.ShotReply:
        counts = {state: letters.count(letter) for state, letter in LETTERS.items()}
        groups = (letters[start:end] for start, end in self._groups(_STRIP_LETTERS))
        strip = b"".join(next(each for each in LETTERS.values() if each in group) for group in groups)
        samples = (self.pictured.find(1, start, end) for start, end in self._groups(_SAMPLES))
        facts = {
            "frames_total": len(letters),
            "frames_done": sum(
                counts[s] for s in (FrameState.DONE, FrameState.UNCHECKED, FrameState.SUSPECT)
            ),
            "frames_failed": counts[FrameState.FAILED],
            "frames_suspect": counts[FrameState.SUSPECT],
            "frames_unchecked": counts[FrameState.UNCHECKED],
            "frames_rendering": counts[FrameState.RENDERING],
            "strip": strip.decode(),
            "samples": [None if position < 0 else self.frame_at(position) for position in samples],
            "previews_public": False,
        }
        return replies.ShotReply.model_validate(vars(self) | facts | changed)

    @cached_property
    def reported(self) -> replies.ShotReply:
        """As its runner last described it."""
        return self._reply(self.letters, alive=self.state not in ENDED)

    @cached_property
    def abandoned(self) -> replies.ShotReply:
        """With no runner, nothing renders, whatever was last reported."""
        stopped = {"state": ShotState.PAUSED, "finish_at": None, "note": _CURES[self.foreground]}
        return self._reply(self.letters.replace(b"r", b"w"), alive=False, **stopped)


def ending_in_words(shot: replies.ShotReply) -> str:
    """For the webhook."""
    ending = {ShotState.DONE: "is done", ShotState.FAILED: "has failed"}.get(shot.state, "was cancelled")
    others = {
        "failed": shot.frames_failed,
        "suspect": shot.frames_suspect,
        "unchecked": shot.frames_unchecked,
    }
    counts = [f"{shot.frames_done} of {shot.frames_total} frames done"]
    counts += [f"{count} {state}" for state, count in others.items() if count]
    sentences = [f"Shot {shot.name}{f' of {shot.user}' if shot.user else ''} {ending}: {', '.join(counts)}"]
    sentences += [f"Frame {each.frame}: {each.reason}" for each in shot.failures[:1] if each.reason]
    sentences += [f"The movie is {shot.movie}"] if shot.movie else []
    return ". ".join(each.rstrip(".") for each in (*sentences, shot.note) if each) + "."
