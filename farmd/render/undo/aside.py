"""The hidden folder beside the pictures, and each shot's part of it."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from farmd.host.system import share_like_parent
from farmd.render.pictures.staleness import age_s

NAME = ".farmd-undo"
KEPT_DAYS = 7
KEPT_S = KEPT_DAYS * 86_400
SHOT_ID = re.compile(r"[0-9a-f]{6,32}")
_MAKING_TRIES = 5


class Kind(StrEnum):
    REPLACED = "replaced"
    FAILED = "failed"


class Batch(NamedTuple):
    """A folder of files that one shot has moved aside, each under its own name."""

    path: str
    kind: Kind
    number: int  # 1 for the first file of each name, 2 for the second
    shot: str
    changed_at: float


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _make_like_parent(folder: str) -> None:
    """Whoever may replace the pictures must be able to move them aside too, whatever this user's umask."""
    try:
        os.mkdir(folder)
    except FileExistsError:
        if os.path.islink(folder):  # it would lead this user's files somewhere else
            raise
    else:
        share_like_parent(folder)


def within(folder: str, parts: tuple[str, ...], action: Callable[[str], object]) -> None:
    """Make this subfolder of the hidden one, and call `action` with it. Raises OSError.

    Another try may remove it as empty meanwhile. `folder` is never made: it may be a share that is away.
    """
    for tries_left in reversed(range(_MAKING_TRIES)):
        try:
            place = folder
            for part in (NAME, *parts):
                _make_like_parent(place := os.path.join(place, part))
            action(place)
            return
        except (FileNotFoundError, PermissionError):
            if not tries_left:
                raise


def tidy(folder: str, *parts: str) -> None:
    """Remove this subfolder and those above it, the hidden one too, as far as they are empty."""
    for count in reversed(range(len(parts) + 1)):
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(folder, NAME, *parts[:count]))


def keep(source: str, path: str, shot: str, kind: Kind) -> str:
    """File `source` as a version of `path`, and give its new place. Raises OSError."""
    folder, name = os.path.split(path)
    batches = (kind.value if number == 1 else f"{kind}-{number}" for number in itertools.count(1))
    batch = next(b for b in batches if not os.path.lexists(os.path.join(folder, NAME, shot, b, name)))
    within(folder, (shot, batch), lambda place: os.rename(source, os.path.join(place, name)))
    return os.path.join(folder, NAME, shot, batch, name)


def _real_folders(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):
        if not os.path.islink(folder):
            with os.scandir(folder) as entries:
                return [each for each in entries if each.is_dir(follow_symlinks=False)]
    return []


def batches(folder: str, shot: str) -> Iterator[Batch]:
    for entry in _real_folders(os.path.join(folder, NAME, shot)):
        if match := re.fullmatch(r"(replaced|failed)(?:-([0-9]+))?", entry.name):
            with contextlib.suppress(OSError):
                yield Batch(entry.path, Kind(match[1]), int(match[2] or 1), shot, entry.stat().st_mtime)


def give_up(folder: str, batch: Batch) -> None:
    shutil.rmtree(batch.path, ignore_errors=True)
    tidy(folder, batch.shot)


def clear_expired(folder: str) -> None:
    """Of any shot and any user. A shot's time runs from the last file that it moved aside here."""
    for entry in _real_folders(os.path.join(folder, NAME)):
        found = list(batches(folder, entry.name)) if SHOT_ID.fullmatch(entry.name) else []
        if found and age_s(folder, max(each.changed_at for each in found)) > KEPT_S:
            for batch in found:
                give_up(folder, batch)
