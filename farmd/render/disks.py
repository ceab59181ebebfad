"""Watches the disks that a shot uses, so that one which is full, away or hung costs no frame its retries."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

_LOOK_EVERY_S = 0.5
_HUNG_S = 10
_LEAST_ROOM_BYTES = 1 << 20
_UNKNOWN_FRAME_BYTES = 64 << 20
# The operating systems' words, which renderers pass on. They may be about any disk.
_DISK_FULL = re.compile(rb"No space left on device|Disk quota exceeded|not enough space on the disk")

MakeRoom = Callable[[str, Callable[[], bool]], bool]  # frees a folder's disk until the test holds, if it can


class Trouble(NamedTuple):
    cause: str
    until: str
    is_over: Callable[[], bool]  # it may hang, so the watching thread calls it
    for_room: bool = False
    has_passed: bool = False  # room has been made, so the try goes again and the shot need not pause

    @property
    def reason(self) -> str:
        return f"{self.cause}; the shot goes on when {self.until}"


def _existing(folder: str) -> str:
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def _has_room(folder: str, needed_bytes: int, by_writing: bool) -> bool:
    """A quota does not show in the free space, so only a write can tell."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(_existing(folder))
        if usage.total and usage.free < needed_bytes:  # some shares give no figures at all
            return False
    try:
        if by_writing:
            with tempfile.TemporaryFile(dir=_existing(folder), prefix=".farmd-") as file:
                file.writelines(
                    os.urandom(_LEAST_ROOM_BYTES) for _ in range(needed_bytes // _LEAST_ROOM_BYTES)
                )
                file.flush()
                os.fsync(file.fileno())
    except PermissionError:
        pass
    except OSError:
        return False
    return True


def lack_of_room(
    folders: Iterable[str], frame_bytes: int, by_writing: bool, make_room: MakeRoom
) -> Trouble | None:
    """It looks closer `by_writing`, for when something has spoken of a full disk."""
    needed = max(_LEAST_ROOM_BYTES, frame_bytes or by_writing * _UNKNOWN_FRAME_BYTES)
    if folder := next((each for each in folders if not _has_room(each, needed, by_writing)), None):
        has_room = partial(_has_room, folder, 2 * needed, by_writing)
        has_passed = make_room(_existing(folder), has_room) and has_room()
        return Trouble(f"the disk of {folder} is full", "there is room", has_room, True, has_passed)
    return None


def speaks_of_a_full_disk(log_tail: bytes) -> bool:
    return bool(_DISK_FULL.search(log_tail))


def missing(path: str, hint: str = "") -> Trouble:
    return Trouble(f"{path} is gone or cannot be reached{hint}", "it is back", partial(os.path.exists, path))


class Disks:
    """Only `away_since` touches a disk on the caller's thread."""

    def __init__(self) -> None:
        self._watched: dict[str, bool] = {}  # whether it matters if the folder goes
        self._seen: dict[str, bool] = {}  # whether it was a mount point, which stays behind empty
        self._last_away: tuple[str, float] | None = None
        self._asking: tuple[str, float] | None = None
        self._awaited: Trouble | None = None
        self._over: Trouble | None = None
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)

    def watch(self, folder: str, is_needed: bool = True, has_pictures: bool = False) -> None:
        if has_pictures:
            self._seen.setdefault(folder, False)
        self._watched[folder] = is_needed or self._watched.get(folder, False)
        if not self._thread.ident:
            self._thread.start()

    def forget_missing(self) -> None:
        """The user has said to go on, so a folder that is gone was deleted on purpose."""
        self._seen.clear()
        self._last_away = None

    def _is_away(self, folder: str) -> bool:
        is_there, is_mount = os.path.isdir(folder), os.path.ismount(folder)
        if is_there and is_mount >= self._seen.get(folder, False):
            self._seen[folder] = is_mount
            return False
        if is_away := folder in self._seen and self._watched[folder]:
            self._last_away = folder, time.monotonic()
        return is_away

    def away_since(self, since: float) -> Trouble | None:
        """A folder that is away now, or has been at any time since then."""
        for folder in list(self._watched):
            self._is_away(folder)
        if not (last := self._last_away) or last[1] < since:
            return None
        return missing(last[0])._replace(is_over=lambda: not self._is_away(last[0]))

    def hung(self, now: float, for_s: float = _HUNG_S) -> Trouble | None:
        if not (asking := self._asking) or now < asking[1] + for_s:
            return None
        return Trouble(f"the disk of {asking[0]} does not answer", "it does", lambda: True)

    def has_passed(self, trouble: Trouble) -> bool:
        """Call again and again."""
        self._awaited = trouble
        return self._over is trouble

    def _keep_looking(self) -> None:
        while True:
            for folder in list(self._watched):
                self._asking = folder, time.monotonic()
                self._is_away(folder)
                with contextlib.suppress(OSError):
                    shutil.disk_usage(folder)  # unlike a file's status, a share never has this cached
            self._asking = None
            if (trouble := self._awaited) and trouble is not self._over and trouble.is_over():
                self._over = trouble
            time.sleep(_LOOK_EVERY_S)
