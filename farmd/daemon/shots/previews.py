"""Small pictures of frames, kept as files. They are never decoded here. The methods block on the disk."""

import contextlib
import shutil
import threading
from pathlib import Path

from farmd.host.files import replace_file

# Leases need this disk too, so previews never take the last of it.
_LEAST_FREE_BYTES = 256 << 20


class Previews:
    def __init__(self, home: str) -> None:
        self._folder = Path(home, "previews")
        self._lock = threading.Lock()
        self._sizes: dict[tuple[str, int], int] | None = None  # the oldest first
        self._total = 0

    def _path(self, shot_id: str, frame: int) -> Path:
        return self._folder / shot_id / f"{frame}.jpg"

    def _inventory(self) -> dict[tuple[str, int], int]:
        """Taken at the first upload, so that the daemon's start does not wait for it."""
        if self._sizes is None:
            paths = [path for path in self._folder.glob("*/*.jpg") if path.stem.removeprefix("-").isdecimal()]
            found = sorted(((path.stat(), path) for path in paths), key=lambda each: each[0].st_mtime_ns)
            self._sizes = {(path.parent.name, int(path.stem)): facts.st_size for facts, path in found}
            self._total = sum(self._sizes.values())
        return self._sizes

    def _drop(self, key: tuple[str, int]) -> None:
        self._total -= self._inventory().pop(key, 0)
        with contextlib.suppress(OSError):
            self._path(*key).unlink()

    def save(self, shot_id: str, frame: int, picture: bytes, limit_bytes: int) -> list[tuple[str, int]]:
        """The shots and frames whose previews made room for this one. Raises OSError."""
        with self._lock:
            sizes, dropped = self._inventory(), []
            self._folder.mkdir(0o700, exist_ok=True)
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise OSError("the daemon's disk is nearly full")
            (self._folder / shot_id).mkdir(exist_ok=True)
            replace_file(self._path(shot_id, frame), picture, private=True)
            self._total += len(picture) - sizes.pop((shot_id, frame), 0)
            sizes[shot_id, frame] = len(picture)
            while self._total > limit_bytes:
                dropped.append(next(iter(sizes)))
                self._drop(dropped[-1])
            return dropped

    def read(self, shot_id: str, frame: int) -> bytes | None:
        try:
            return self._path(shot_id, frame).read_bytes()
        except OSError:
            return None

    def remove(self, shot_id: str) -> None:
        with self._lock:
            for key in [key for key in self._inventory() if key[0] == shot_id]:
                self._drop(key)
            shutil.rmtree(self._folder / shot_id, ignore_errors=True)
