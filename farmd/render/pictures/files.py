"""What can be told about a frame's file without decoding it: is it there, has it changed, is it whole."""

import os
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

# A file that starts with one of these must end with its partner. Decoders forgive a missing end.
_END_MARKERS = {b"\x89PNG": b"IEND\xaeB`\x82", b"\xff\xd8\xff": b"\xff\xd9"}
_TAIL_BYTES = 1024


class Fault(StrEnum):
    MISSING = "missing"
    EMPTY = "empty"
    STALE = "stale"
    DAMAGED = "damaged"
    CLOSED = "closed"  # it cannot be opened, so it may be a good picture, and is never moved


class Stamp(NamedTuple):
    size: int
    mtime_ns: int


def stamps(paths: Iterable[str]) -> dict[str, Stamp | None]:
    """Take these before a try, to know afterwards which files it wrote. None stands for no file."""
    found: dict[str, Stamp | None] = {}
    for path in paths:
        try:
            status = os.stat(path)
            found[path] = Stamp(status.st_size, status.st_mtime_ns)
        except (OSError, ValueError):
            found[path] = None
    return found


def quick_check(path: str, size: int | None = None) -> Fault | None:
    """Reads only the file's two ends. `size` is what it measured when it was last read whole."""
    if not os.path.isfile(path):
        return Fault.MISSING
    try:
        with open(path, "rb") as file:
            head, found_size = file.read(4), file.seek(0, os.SEEK_END)
            file.seek(max(found_size - _TAIL_BYTES, 0))
            tail = file.read()
    except OSError:
        return Fault.CLOSED
    if not found_size:
        return Fault.EMPTY
    is_cut = any(head.startswith(start) and end not in tail for start, end in _END_MARKERS.items())
    return Fault.DAMAGED if is_cut or size not in (None, found_size) else None
