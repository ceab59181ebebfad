"""The user's list of the folders in which each of her shots has moved something aside.

A shot's file has a JSON line for each folder. It only points the way: the folders hold the truth.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from farmd.host.system import prepare_home, user_home
from farmd.protocol import UsageError
from farmd.render.undo import aside
from farmd.render.undo.aside import Batch, Kind
from farmd.render.undo.owners import Process, is_running_here

_ENDING = ".jsonl"
_ROOM_MADE = "room-made"  # an empty file, dated to when something was last given up for room


class Noted(NamedTuple):
    id: str
    name: str
    at: float
    folders: list[str]
    is_running: bool  # in the foreground. The queue knows this of a submitted shot.

    @property
    def title(self) -> str:
        return f"shot {self.id} ({self.name})"

    def batches(self) -> list[tuple[str, Batch]]:
        return [(folder, batch) for folder in self.folders for batch in aside.batches(folder, self.id)]


def _folder() -> str:
    return os.path.abspath(os.path.join(user_home(), "undo"))


def _path(shot: str) -> str:
    return os.path.join(_folder(), shot + _ENDING)


def ids() -> list[str]:
    return [name.removesuffix(_ENDING) for name in aside.names_in(_folder()) if name.endswith(_ENDING)]


def note(shot: str, name: str, folder: str, process: Process | None) -> None:
    """Raises OSError."""
    try:
        prepare_home(os.path.dirname(_folder()))
    except UsageError as error:
        raise PermissionError(0, str(error)) from None
    os.makedirs(_folder(), 0o700, exist_ok=True)
    fields = {
        "name": name,
        "folder": os.fsencode(folder).decode(errors="surrogateescape"),
        "process": process,
    }
    with open(_path(shot), "ab") as file:
        file.write(b"\n" + json.dumps(fields).encode())  # the last line may have been left unfinished
        file.flush()
        os.fsync(file.fileno())


def read(shot: str) -> Noted | None:
    try:
        with open(_path(shot), "rb") as file:
            lines, at = file.read().splitlines(), os.fstat(file.fileno()).st_mtime
    except OSError:
        return None
    name, folders, processes = "", [], set()
    for line in lines:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            fields = json.loads(line)
            folders.append(os.fsdecode(fields["folder"].encode(errors="surrogateescape")))
            name = str(fields["name"])
            processes |= {Process(*fields["process"])} if fields["process"] else set()
    return Noted(shot, name, at, list(dict.fromkeys(folders)), any(map(is_running_here, processes)))


def read_all() -> list[Noted]:
    return list(filter(None, map(read, ids())))


def clear_expired() -> None:
    for shot in ids():
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(_path(shot)) > aside.KEPT_S and (noted := read(shot)):
                for folder in noted.folders:
                    aside.clear_expired(folder)
                if not (noted.batches() or noted.is_running):
                    os.remove(_path(shot))


def was_room_made(since: float) -> bool:
    """By any try of the user's shots. Another that has met the same full disk then finds room there."""
    with contextlib.suppress(OSError):
        return since <= os.path.getmtime(os.path.join(_folder(), _ROOM_MADE)) <= time.time()
    return False


def make_room(folder: str, has_room: Callable[[], bool], shot: str) -> list[str]:
    """Give up what the user's shots keep on this folder's disk, oldest first. Gives those shots' titles."""
    found = []
    for noted in read_all():
        for place in noted.folders:
            with contextlib.suppress(OSError):
                if os.stat(place).st_dev == os.stat(folder).st_dev:
                    found += [(b.changed_at, place, b, noted.title) for b in aside.batches(place, noted.id)]
    titles = []
    for _, place, batch, title in sorted(found):
        # Or a try that fills the disk and fails would make room for itself for ever.
        if (batch.shot, batch.kind) != (shot, Kind.FAILED) and os.access(batch.path, os.W_OK):
            with contextlib.suppress(OSError):
                Path(_folder(), _ROOM_MADE).touch()
            aside.give_up(place, batch)
            titles += [title] * (not os.path.lexists(batch.path))
            if has_room():
                break
    return list(dict.fromkeys(titles))
