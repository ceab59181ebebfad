"""Where a real path lies in a copy, which mirrors the whole file system from its root."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator

_MOST_LINKS = 40  # as in the kernel


def in_copy(frozen: str, path: str) -> str:
    r"""The place of an absolute path. `C:\a` lies at `C\a`, and `\\server\share` at `UNC\server\share`."""
    if sys.platform != "win32":
        return frozen + path
    drive, rest = os.path.splitdrive(plain(path))
    top = drive[0] if drive.endswith(":") else "UNC" + drive[1:]
    return f"{frozen}\\{top}{rest}".rstrip("\\")


def plain(path: str) -> str:
    """One spelling of an absolute path on Windows, which takes `..` by the letter."""
    path = os.path.abspath(path.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\"))
    drive, rest = os.path.splitdrive(path)
    return drive.upper() + rest


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


class Routes:
    """The folders and symbolic links on the way to some files. A copy needs them all."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.links: dict[str, str] = {}  # where each one leads in the end
        self.folders: set[str] = set()
        self._folder = functools.cache(self._resolved)
        self.files: dict[str, str] = {}  # each given path, without links
        if sys.platform == "win32":
            spellings: dict[str, str] = {}
            self.files = {p: spellings.setdefault(plain(p).lower(), plain(p)) for p in sorted(paths)}
        else:
            self.files = {path: self._resolved(path) for path in paths}

    def _resolved(self, path: str, depth: int = 0) -> str:
        above, name = os.path.split(path)
        if above == path:
            return os.sep
        folder = self._folder(above, depth)
        if name == os.pardir:
            self.folders.add(folder)
            return os.path.dirname(folder)
        if name in ("", os.curdir):
            return folder
        path = os.path.join(folder, name)
        if depth < _MOST_LINKS and os.path.islink(path):
            self.links[path] = self._resolved(os.path.join(folder, os.readlink(path)), depth + 1)
        return self.links.get(path, path)
