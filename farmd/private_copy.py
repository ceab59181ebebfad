"""A long-lived process runs from a private copy of farmd, so that an upgrade cannot change its code.

The copies lie in one folder. `KEY/farmd` is a package, and each process that uses it holds a shared lock on
`KEY.lock`. Any other `KEY.*` is a draft, or is being deleted.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

from farmd.assets import ASSET_FOLDERS, asset_folder, package_path
from farmd.host.system import clear_if_unlocked, lock_shared, prepare_home, user_home
from farmd.protocol import UsageError
from farmd.version import __version__

_FOLDER = "copies"
_BYTECODE = "__pycache__"
_ROOM_BYTES = 32 << 20  # a copy must not take the last room from the database beside it

_installed = os.path.abspath(package_path())
_stamp: str | None = None  # of the installed files, when this process or its parent adopted them
_copy: str | None = None


def adopt(home: str | None = None) -> None:
    """From now on, import from a copy under `home`, which defaults to the user's state folder.

    If no copy can be made, as on a full or read-only disk, the process goes on from the installed files.
    """
    global _stamp
    if _stamp is not None:
        return
    _stamp = _stamp_now()
    home = os.path.abspath(home or user_home())
    folder = os.path.join(home, _FOLDER)
    with contextlib.suppress(OSError, UsageError):
        prepare_home(home)
        prepare_home(folder)  # it refuses another user's folder, whose code we must not run
        os.chmod(folder, 0o700)
        files = _installed_files()
        copy = os.path.join(folder, _fingerprint(files))
        lock_shared(f"{copy}.lock")
        _clear_unused(folder)
        if not _is_whole(copy, files):
            _make(copy, files)
        _import_from(copy)


def python_command(module: str, function: str = "main") -> list[str]:
    """Calls the function in a new Python, on the same files as this process. Append its arguments."""

    def spelled(path: str | None) -> str:
        return f"os.fsdecode({os.fsencode(path)!a})" if path else "None"  # the child's locale may differ

    steps = ["import os, sys"]
    if _copy:
        steps.append(f"sys.path.insert(0, {spelled(_copy)})")
    if _stamp is not None:
        facts = f"{spelled(_installed)}, {_stamp!a}, {spelled(_copy)}"
        steps.append(f"from {__name__} import inherit; inherit({facts})")
    steps.append(f"from {module} import {function}; sys.exit({function}())")
    # Either flag keeps a user's own random.py, in the current folder, from being imported.
    return [sys.executable, "-I" if sys.flags.isolated else "-P", "-c", "; ".join(steps)]


def inherit(installed: str, stamp: str, copy: str | None) -> None:
    """The first call of a child that `python_command` started. It may outlive its parent's lock."""
    global _installed, _stamp, _copy
    _installed, _stamp, _copy = installed, stamp, copy
    if copy:
        with contextlib.suppress(OSError):
            lock_shared(f"{copy}.lock")


def is_outdated() -> bool:
    """Whether the installed files have been replaced or removed since `adopt`."""
    return _stamp is not None and _stamp != _stamp_now()


def installed_package() -> str:
    """The folder to name in whatever is written for later, since a copy is deleted once it is unused."""
    return _installed


def _stamp_now() -> str:
    """Every installer writes this file anew, since it holds the version."""
    try:
        status = os.stat(os.path.join(_installed, "version.py"))
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"


def _sources() -> dict[str, str]:
    """Each installed folder, by its place in a copy. An editable install keeps the assets apart."""
    assets = {os.path.join("farmd", f"_{name}"): str(asset_folder(name)) for name in ASSET_FOLDERS}
    apart = {place: path for place, path in assets.items() if not os.path.basename(path).startswith("_")}
    return {"farmd": _installed, **apart}


def _walk(folder: str, place: str) -> Iterator[tuple[str, os.stat_result]]:
    for entry in list(os.scandir(folder)):
        if entry.is_file():
            yield os.path.join(place, entry.name), entry.stat()
        elif entry.is_dir() and entry.name != _BYTECODE:
            yield from _walk(entry.path, os.path.join(place, entry.name))


def _installed_files() -> dict[str, tuple[int, int]]:
    """Each file's size and time, by its place in a copy."""
    found = (file for place, folder in _sources().items() for file in _walk(folder, place))
    return {place: (status.st_size, status.st_mtime_ns) for place, status in found}


def _fingerprint(files: dict[str, tuple[int, int]]) -> str:
    import hashlib

    facts = (__version__, _installed, sorted(files.items()))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _is_whole(copy: str, files: dict[str, tuple[int, int]]) -> bool:
    """A power cut can leave empty files in a copy, and a cleaner of old files can take some away."""
    try:
        return all(os.path.getsize(os.path.join(copy, place)) == size for place, (size, _) in files.items())
    except OSError:
        return False


def _make(copy: str, files: dict[str, tuple[int, int]]) -> None:
    import shutil

    if shutil.disk_usage(os.path.dirname(copy)).free < _ROOM_BYTES:
        raise OSError("the disk is nearly full")
    draft = _spare_name(copy)
    try:
        # The files keep their times, so that the bytecode which comes with them stays valid.
        for place, folder in _sources().items():
            shutil.copytree(folder, os.path.join(draft, place), ignore_dangling_symlinks=True)
        for folder, _, _ in os.walk(draft):
            os.chmod(folder, 0o700)  # a read-only installation must not give a copy that cannot be deleted
        if _installed_files() != files or is_outdated():
            raise OSError("farmd is being replaced")
        if os.path.exists(copy) and not _is_whole(copy, files):
            _delete(copy)
        os.rename(draft, copy)
    except OSError:
        if not _is_whole(copy, files):  # otherwise another process has made it meanwhile
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _spare_name(path: str) -> str:
    return f"{path}.{os.urandom(4).hex()}"


def _delete(path: str) -> None:
    """Renamed first, so that a half-deleted copy never has a copy's name."""
    import shutil

    os.rename(path, doomed := _spare_name(path))
    shutil.rmtree(doomed, ignore_errors=True)


def _clear_unused(folder: str) -> None:
    names = os.listdir(folder)
    for key in {name.partition(".")[0] for name in names}:
        lock = f"{key}.lock"
        with contextlib.suppress(OSError), clear_if_unlocked(os.path.join(folder, lock)):
            for name in names:
                if name.partition(".")[0] == key and name != lock:
                    _delete(os.path.join(folder, name))


def _import_from(copy: str) -> None:
    """A module is looked for in its package's `__path__`, and so are the assets."""
    global _copy
    _copy = copy
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "farmd" and hasattr(module, "__path__"):
            module.__path__ = [os.path.join(copy, *name.split("."))]
