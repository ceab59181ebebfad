"""Which files a program has open for writing."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable

if sys.platform == "win32":
    import _winapi

    _SHARE_READ_AND_DELETE, _SHARING_VIOLATION = 0x5, 32

    def being_written(paths: Iterable[str]) -> set[str]:
        """Windows refuses to keep writers out of a file that has one, even on a share."""
        found = set()
        for path in paths:
            try:
                reading = (_winapi.GENERIC_READ, _SHARE_READ_AND_DELETE, 0, _winapi.OPEN_EXISTING, 0, 0)
                _winapi.CloseHandle(_winapi.CreateFile(path, *reading))
            except OSError as error:
                if error.winerror == _SHARING_VIOLATION:
                    found.add(path)
        return found

else:

    def being_written(paths: Iterable[str]) -> set[str]:
        """Takes paths without symbolic links. It sees only this user's programs on this machine."""
        wanted, found = set(paths), set()
        for pid in filter(str.isdigit, os.listdir("/proc") if wanted else ()):
            with contextlib.suppress(OSError):
                for entry in list(os.scandir(f"/proc/{pid}/fd")):
                    with contextlib.suppress(OSError):
                        path = os.readlink(entry.path)
                        if path in wanted and entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                            found.add(path)
        return found
