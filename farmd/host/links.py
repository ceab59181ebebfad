"""Symbolic links and junctions, and deleting a folder without ever following one."""

import contextlib
import os
import stat
import sys


def is_link(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        tag = entry.stat(follow_symlinks=False).st_reparse_tag
        return tag in (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
    return entry.is_symlink()


def make_link(target: str, place: str) -> bool:
    """Whether it was made. On Windows a link needs a privilege, except for a junction to a local folder."""
    with contextlib.suppress(OSError):
        os.symlink(target, place)
    if sys.platform == "win32" and not os.path.lexists(place) and os.path.isdir(target):
        import _winapi

        try:
            if not os.path.realpath(target).startswith("\\\\"):
                _winapi.CreateJunction(target, place)
        except OSError:
            with contextlib.suppress(OSError):
                os.rmdir(place)  # a junction begins as an empty folder
    return os.path.lexists(place)


def remove_file(path: str) -> None:
    """Removes a file, even a read-only one, or a link itself."""
    try:
        os.remove(path)
    except PermissionError:
        if sys.platform != "win32" or os.lstat(path).st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
            raise
        os.chmod(path, stat.S_IWRITE)
        os.remove(path)


def remove_tree(folder: str) -> None:
    """Removes as much as it can."""
    with contextlib.suppress(OSError):
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            with contextlib.suppress(OSError):
                if not is_link(entry) and entry.is_dir():
                    remove_tree(entry.path)
                else:
                    remove_file(entry.path)
        os.rmdir(folder)
