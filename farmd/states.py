"""The states of a shot and of its frames, for the shot's own rules and for the daemon."""

from enum import StrEnum


class ShotState(StrEnum):
    QUEUED = "queued"
    RENDERING = "rendering"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_ended(self) -> bool:
        return self in (ShotState.DONE, ShotState.FAILED, ShotState.CANCELLED)


class FrameState(StrEnum):
    WAITING = "waiting"
    RENDERING = "rendering"
    DONE = "done"
    UNCHECKED = "unchecked"
    SUSPECT = "suspect"
    FAILED = "failed"
