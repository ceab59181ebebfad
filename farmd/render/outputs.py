"""What the parent does to a frame's files."""

import contextlib
import itertools
import os
import re
import shutil
import statistics
from collections.abc import Iterable, Sequence

_LEAST_FREE_BYTES = 1 << 20
_ODD_SIZE_RATIO = 4
_LEAST_NEIGHBOURS = 3
# The operating systems' words, which renderers pass on.
_DISK_FULL = re.compile(rb"No space left on device|Disk quota exceeded|not enough space on the disk")
_LOG_TAIL_BYTES = 16_384


def move_aside(path: str) -> str | None:
    """The new name, which no sequence's pattern matches. None if the file could not be moved."""
    names = (f"{path}.bad{number if number > 1 else ''}" for number in itertools.count(1))
    target = next(name for name in names if not os.path.lexists(name))
    try:
        if os.path.isfile(path):
            os.rename(path, target)
            return target
    except OSError:
        pass
    return None


def flush_folder(folder: str) -> None:
    """Make a new name in the folder survive a power cut. Windows cannot open a folder, and needs no help."""
    _flush(folder, os.O_RDONLY)


def flush_files(paths: Sequence[str]) -> None:
    """A renderer's file may be in memory alone, so this comes before the record calls the frame done."""
    for path in paths:
        _flush(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    for folder in set(map(os.path.dirname, paths)):
        flush_folder(folder)


def _flush(path: str, flags: int) -> None:
    with contextlib.suppress(OSError):  # some shares cannot
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def free_bytes(path: str) -> int | None:
    """On the disk that the path is on, or would be on."""
    while not os.path.isdir(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    try:
        usage = shutil.disk_usage(path)
    except OSError:
        return None
    return usage.free if usage.total else None  # some shares give no figures at all


def room_needed(frame_bytes: int) -> int:
    return max(_LEAST_FREE_BYTES, frame_bytes)


def full_folder(paths: Iterable[str], frame_bytes: int) -> str | None:
    """The folder of one of these files, if its disk has no room for another frame."""
    for folder in dict.fromkeys(map(os.path.dirname, paths)):
        if (free := free_bytes(folder)) is not None and free < room_needed(frame_bytes):
            return folder
    return None


def log_says_disk_is_full(log: str, since_byte: int) -> bool:
    try:
        with open(log, "rb") as file:
            file.seek(max(since_byte, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return bool(_DISK_FULL.search(file.read()))
    except OSError:
        return False


def odd_size(size: int, neighbours: Sequence[int]) -> str | None:
    """A missing texture or an empty layer often shows as a file that is far from the size of those nearby."""
    if len(neighbours) < _LEAST_NEIGHBOURS:
        return None
    usual = statistics.median(neighbours)
    if size * _ODD_SIZE_RATIO < usual or size > usual * _ODD_SIZE_RATIO:
        return f"has {size:,} bytes, and the frames around it about {usual:,.0f}"
    return None
