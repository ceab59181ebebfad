"""Reads the originals, and never one that is half-written."""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from farmd.host.writers import being_written
from farmd.protocol import TryAgainError
from farmd.render.frozen.paths import parents
from farmd.render.frozen.relinking import Relink, copy_in

QUIET_S = 2.0  # a file that has not changed for this long, and that nobody has open, is taken to be whole
PATIENCE_S = 60.0  # then a file that is still being written is watched instead
_THREADS = 8
_SAY_EVERY_S = 3

Say = Callable[[str], None]


class SceneChangedError(TryAgainError):
    """The scene's answers are out of date, so it must be asked again."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} changed while farmd was reading the scene")


class Source(NamedTuple):
    """One version of an original."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int

    def is_newer_than(self, at: float) -> bool:
        """A time in the future says only that a file server's clock is wrong."""
        return any(at <= ns / 1e9 <= time.time() for ns in (self.modified_ns, self.changed_ns))


def source_of(path: str) -> Source | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return Source(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return None


def went_after(path: str, at: float) -> bool:
    """Whether a missing file may have been there at that time."""
    for folder in () if os.path.lexists(path) else parents(path):
        with contextlib.suppress(OSError):
            return at <= os.stat(folder).st_mtime <= time.time()
    return False


def when_whole(paths: Iterable[str], whole: Collection[str], until: float, say: Say) -> dict[str, Source]:
    """Waits for files that are being saved. Those that are missing, or not whole in time, are left out.

    The renderer has just read the files in `whole`, so they need no quiet time.
    """
    waiting, found, said_at = set(paths), {}, time.monotonic()
    seen: dict[str, tuple[Source, float]] = {}
    while True:
        sources = {path: source for path in waiting if (source := source_of(path))}
        waiting, now, is_open = set(sources), time.monotonic(), being_written(sources)
        for path, source in sources.items():
            if path not in seen or seen[path][0] != source:
                age_s = time.time() - source.modified_ns / 1e9 if path not in seen else 0
                seen[path] = source, now - max(age_s, 0)
            if path not in is_open and (path in whole or now - seen[path][1] >= QUIET_S):
                found[path] = source
                waiting.remove(path)
        if not waiting or now > until:
            return found
        if now - said_at > _SAY_EVERY_S:
            say(f"waiting for {min(waiting)}, which is still being written")
            said_at = until
        time.sleep(0.1)


class Read(NamedTuple):
    digest: str
    copy: str


def read_all(
    sources: dict[str, Source], relinks: dict[str, Relink], folder: str, say: Say
) -> dict[str, Read | OSError]:
    """Copies the files into the folder, on several threads."""
    results: dict[str, Read | OSError] = {}
    waiting, is_over = sorted(sources, key=lambda path: sources[path].size), threading.Event()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while not is_over.is_set():
                path, copy = waiting.pop(), os.path.join(folder, os.urandom(8).hex())
                try:
                    results[path] = Read(copy_in(path, copy, relinks.get(path), is_over.is_set), copy)
                except OSError as error:
                    results[path] = error
                    with contextlib.suppress(OSError):
                        os.remove(copy)

    total = sum(source.size for source in sources.values())
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            threads = [pool.submit(work) for _ in range(min(_THREADS, os.cpu_count() or 1, len(sources)))]
            while wait(threads, _SAY_EVERY_S).not_done:
                done = sum(sources[path].size for path in list(results))
                say(f"freezing the scene's files: {done / (1 << 30):.1f} of {total / (1 << 30):.1f} GiB")
        finally:
            is_over.set()
    for thread in threads:
        thread.result()
    return results
