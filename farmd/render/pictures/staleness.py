"""Tells a file that a try wrote from one that was there before, even on a share with its own clock."""

import contextlib
import os
import tempfile
import time
from functools import lru_cache

from farmd.render.rules.checks import Stamp

# FAT and some shares keep times in steps of two seconds. Other file systems trail the clock by a tick.
_COARSE_SLACK_S, _FINE_SLACK_S = 2.0, 0.05
_CLOCK_KEPT_S = 60


@lru_cache(maxsize=256)
def _clock_ahead_s(folder: str, _minute: int) -> float:
    """A network share dates files by its own clock, which a new file shows."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder, prefix=".farmd-") as file:
        # The time is taken afterwards, so a slow share makes files look newer, never older.
        return os.fstat(file.fileno()).st_mtime - time.time()
    return 0


def age_s(folder: str, dated_at: float) -> float:
    """How long ago a time was, by the clock that dates the files in this folder."""
    return time.time() + _clock_ahead_s(folder, int(time.monotonic() / _CLOCK_KEPT_S)) - dated_at


def is_stale(path: str, status: os.stat_result, started_at: float, before: dict[str, Stamp | None]) -> bool:
    """Whether the file is older than the try that began at `started_at`."""
    is_coarse = status.st_mtime_ns % 1_000_000_000 == 0
    if path in before:
        is_unchanged = before[path] == Stamp(status.st_size, status.st_mtime_ns)
        if not (is_unchanged and is_coarse):
            return is_unchanged
    # A file that was copied into place keeps its old modification time, but not its ctime.
    written_at = max(status.st_mtime, status.st_ctime)
    written_at -= _clock_ahead_s(os.path.dirname(path), int(time.monotonic() / _CLOCK_KEPT_S))
    return written_at < started_at - (_COARSE_SLACK_S if is_coarse else _FINE_SLACK_S)
