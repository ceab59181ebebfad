"""Looks where a command says that its pictures go, as Cinema 4D's -oimage does. The functions may hang.

The renderer adds the frame's number, an ending and its own variables, so only the start of a path is known.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from farmd.render.pictures.files import stamps
from farmd.render.rules.checks import Stamp
from farmd.render.shot import Shot
from farmd.waiting import wait_until

_SLOW_SHARE_S = 3


def _files_from(start: str, logs: str) -> Iterator[str]:
    folder, beginning = os.path.split(start)
    for parent, folders, names in os.walk(folder):
        wanted = os.path.normcase(beginning) if parent == folder else ""
        folders[:] = (
            name
            for name in folders
            if os.path.normcase(name).startswith(wanted)
            and name[0] != "."
            and os.path.join(parent, name) != logs
        )
        yield from (os.path.join(parent, n) for n in sorted(names) if os.path.normcase(n).startswith(wanted))


def _frame_of(path: str, frames: Collection[int]) -> int | None:
    """The last number in its name. A dash before it may be a minus sign."""
    stem = re.sub(r"\.[A-Za-z]\w*$", "", os.path.basename(path))
    numbers = (int(text) for pair in re.findall(r"(-?(\d{1,9}))", stem)[-1:] for text in pair)
    return next((number for number in numbers if number in frames), None)


def files_there(shot: Shot, frames: Sequence[int]) -> dict[str, int | None]:
    """Those that may be of these frames, each with its frame if its name tells."""
    if not shot.named_places:
        return {}
    every = set(shot.frames)
    paths = (path for start in shot.named_places for path in _files_from(start, shot.spec.logs))
    found = ((path, _frame_of(path, every)) for path in paths if not path.endswith(".bad"))
    return {path: frame for path, frame in found if frame is None or frame in frames}


def written_there(
    shot: Shot, frames: Sequence[int], before: Mapping[str, Stamp | None]
) -> dict[str, int | None]:
    there = files_there(shot, frames)
    return {
        path: there[path] for path, stamp in stamps(there).items() if stamp not in (None, before.get(path))
    }


def lack(shot: Shot, frames: Sequence[int], before: Mapping[str, Stamp | None]) -> str | None:
    """Why a try fails that has ended well, if it wrote nothing at all there."""
    if not shot.named_places or wait_until(lambda: bool(written_there(shot, frames, before)), _SLOW_SHARE_S):
        return None
    return f"the renderer wrote nothing where the command says, at {shot.named_places[0]}"
