"""The folder of a user's frozen scenes, and the files in it, each stored once.

    files/HASH.SIZE.TIME    a read-only file. Its name says what it held, so a write to it shows.
    sources.json            the hashes of the originals that were read before, by their stamps
    copies/KEY/             one set of inputs: `contents.json`, and mirrors that link to `files/`
    reservations/           which shot needs which copy
    drafts/NAME/            files on their way in, with a `note` of the room and the stored files they need
    gone/NAME/              copies that are being deleted

Whoever changes these lists holds `lock`. Its holder touches no artist's disk, since that may hang.
"""

import contextlib
import json
import math
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from farmd.host.files import replace_file
from farmd.host.links import remove_file, remove_tree
from farmd.host.system import boot_id, lock_exclusively, prepare_home, user_home
from farmd.protocol import UsageError

BOUND_VARIABLE, DEFAULT_BOUND_GIB = "FARMD_FROZEN_GIB", 100
_SPARE_SHARE, _MOST_SPARE_BYTES = 0.1, 10 << 30
_BLOCK_BYTES = 256 << 10
_SPOILED_NS = 10**9  # the time that a stored file is given when it is found to be damaged

Stamp = list[int]  # a size and a time, as JSON gives them back


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def read_json(path: str) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError), open(path, "rb") as file:
        return dict(json.load(file))
    return {}


def write_json(path: str, value: dict[str, Any], flush: bool = True) -> None:
    """Without `flush`, it is for a file that may be lost, and that is used only under the store's lock."""
    if flush:
        replace_file(path, json.dumps(value).encode())
    else:
        with open(path, "wb") as file:
            file.write(json.dumps(value).encode())


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    while (descriptor := lock_exclusively(path)) is None:
        time.sleep(0.01)
    try:
        yield
    finally:
        os.close(descriptor)


def is_held(lock: str) -> bool:
    if (descriptor := lock_exclusively(lock)) is not None:
        os.close(descriptor)
    return descriptor is None


def hash_of(path: str, copy_to: str | None = None, is_over: Callable[[], bool] = bool) -> str:
    """Reads the file once, both to hash and to copy it."""
    from blake3 import blake3  # SHA-256 would take several times as long as the copying

    digest = blake3()
    with open(path, "rb", buffering=0) as source, open(copy_to or os.devnull, "wb") as target:
        block = memoryview(bytearray(min(os.fstat(source.fileno()).st_size + 1, _BLOCK_BYTES)))
        while not is_over() and (size := source.readinto(block)):
            digest.update(block[:size])
            target.write(block[:size])
    return digest.hexdigest()


def bound_bytes() -> int:
    text = os.environ.get(BOUND_VARIABLE) or str(DEFAULT_BOUND_GIB)
    with contextlib.suppress(ValueError):
        if math.isfinite(size := float(text) * (1 << 30)) and size >= 0:
            return int(size)
    raise UsageError(f"{BOUND_VARIABLE} must be a number of GiB, such as {DEFAULT_BOUND_GIB}, not {text!r}")


class Stored(NamedTuple):
    path: str
    stamp: Stamp

    def is_intact(self) -> bool:
        return stamp_of(self.path) == self.stamp


class Store:
    def __init__(self, folder: str | None = None) -> None:
        self.folder = os.path.abspath(folder or os.path.join(user_home(), "frozen"))
        self.files, self.copies, self.reservations, self.drafts, self.gone, self.sources = (
            os.path.join(self.folder, name)
            for name in ("files", "copies", "reservations", "drafts", "gone", "sources.json")
        )

    @classmethod
    def holding(cls, mirror: str) -> "Store":
        return cls(os.path.join(mirror, *[os.pardir] * 3))

    def prepare(self) -> None:
        """Raises OSError, or UsageError for another user's folder."""
        prepare_home(os.path.dirname(self.folder))
        prepare_home(self.folder)
        os.chmod(self.folder, 0o700)
        for folder in self.files, self.copies, self.reservations, self.drafts, self.gone:
            os.makedirs(folder, exist_ok=True)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return locked(os.path.join(self.folder, "lock"))

    def stored(self) -> dict[str, Stored]:
        """By their hashes. `add` sees to it that there is one of each."""
        found = {}
        for name in names_in(self.files):
            with contextlib.suppress(ValueError):
                digest, size, at = name.split(".")
                found[digest] = Stored(os.path.join(self.files, name), [int(size), int(at)])
        return found

    def add(self, path: str, digest: str, stored: dict[str, Stored]) -> None:
        """Moves a file in, and notes it in `stored`, unless an equal one is there. Hold the lock."""
        if old := stored.get(digest):
            if old.is_intact():
                return
            remove_file(old.path)
        os.chmod(path, stat.S_IREAD)
        status = os.stat(path)
        # A write in the same tick of the clock must change the time too.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 2 * 10**9))
        size, at = stamp_of(path) or (0, 0)
        stored[digest] = Stored(os.path.join(self.files, f"{digest}.{size}.{at}"), [size, at])
        os.rename(path, stored[digest].path)

    def verify_after_boot(self) -> None:
        """Stored files are not flushed, which would double a submit's wait, so a power cut can spoil them."""
        path = os.path.join(self.folder, "boot.json")
        if read_json(path).get("boot") != boot_id():
            for digest, file in self.stored().items():
                if file.is_intact() and hash_of(file.path) != digest:
                    os.chmod(file.path, stat.S_IREAD | stat.S_IWRITE)
                    os.utime(file.path, ns=(_SPOILED_NS, _SPOILED_NS))
            write_json(path, {"boot": boot_id()})

    @contextlib.contextmanager
    def draft(self) -> Iterator[str]:
        """A folder for files on their way in. If this process dies, `clear_files` removes it."""
        folder = os.path.join(self.drafts, os.urandom(6).hex())
        try:
            with contextlib.ExitStack() as held:
                with self.locked():
                    os.mkdir(folder)
                    held.enter_context(locked(os.path.join(folder, "lock")))
                yield folder
        finally:
            with self.locked():
                remove_tree(folder)

    def draft_notes(self) -> list[dict[str, Any]]:
        return [read_json(os.path.join(self.drafts, name, "note")) for name in names_in(self.drafts)]

    def room_bytes(self, stored: dict[str, Stored]) -> int:
        """What may still be added, within the bound and without taking the last of the disk."""
        promised = sum(note.get("bytes", 0) for note in self.draft_notes())
        used = sum(file.stamp[0] for file in stored.values())
        for key in names_in(self.copies):
            copy = os.path.join(self.copies, key)
            sizes = (name for name in names_in(copy) if name.endswith(".size"))
            used += sum(read_json(os.path.join(copy, name)).get("bytes", 0) for name in sizes)
        disk = shutil.disk_usage(self.folder)
        spare = min(int(disk.total * _SPARE_SHARE), _MOST_SPARE_BYTES)
        return int(min(bound_bytes() - used, disk.free - spare) - promised)

    def clear_files(self) -> None:
        """Removes dead drafts, and each file that neither a copy nor a draft links to. Hold the lock."""
        for name in names_in(self.drafts):
            if not is_held(os.path.join(self.drafts, name, "lock")):
                remove_tree(os.path.join(self.drafts, name))
        needed = {digest for note in self.draft_notes() for digest in note.get("uses", ())}
        for digest, file in self.stored().items():
            with contextlib.suppress(OSError):
                status = os.stat(file.path)
                if status.st_nlink == 1 and digest not in needed:
                    remove_file(file.path)
                elif status.st_mode & stat.S_IWRITE:  # on Windows, removing one link unprotects the others
                    os.chmod(file.path, stat.S_IREAD)
