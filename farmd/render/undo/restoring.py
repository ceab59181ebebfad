"""Brings back what a shot has replaced. The files that this displaces are kept as a shot's are."""

import os
import secrets
from typing import NamedTuple

from farmd.render.undo import aside, marks
from farmd.render.undo.aside import Batch, Kind
from farmd.render.undo.index import Noted
from farmd.render.undo.keeper import Keeper


class Undone(NamedTuple):
    restored: list[str]
    left: list[tuple[str, str]]  # the files that could not be brought back, and why
    keeper: Keeper  # of the displaced files
    later: int  # other versions, which the shot replaced after those


def _replaced(noted: Noted) -> list[tuple[str, Batch, str]]:
    batches = (each for each in noted.batches() if each[1].kind == Kind.REPLACED)
    return [(folder, batch, name) for folder, batch in batches for name in aside.names_in(batch.path)]


def count_replaced(noted: Noted) -> int:
    return len(_replaced(noted))


def has_any(noted: Noted) -> bool:
    return bool(_replaced(noted) or marks.pending_in(noted.folders))


def undo(noted: Noted) -> Undone:
    """Each file's earliest version comes back. After a kill, the same call does the rest."""
    pending = marks.pending_in(noted.folders)
    marks.settle_all(noted.folders, noted.id)
    put_back = sorted(set(pending).difference(marks.pending_in(noted.folders)))
    kept = _replaced(noted)
    first = min((batch.number for _, batch, _ in kept), default=0)
    keeper = Keeper(secrets.token_hex(6), f"undo of {noted.name}", is_submitted=False)
    done = Undone(put_back, [], keeper, sum(batch.number > first for _, batch, _ in kept))
    for folder, batch, name in (each for each in kept if each[1].number == first):
        path = os.path.join(folder, name)
        try:
            if keeper.is_taken(path):
                done.left.append((path, "a shot is rendering it"))
                continue
            if os.path.isfile(path):
                keeper.displace(path)
            os.rename(os.path.join(batch.path, name), path)
            done.restored.append(path)
            aside.tidy(folder, noted.id, os.path.basename(batch.path))
        except OSError as error:
            done.left.append((path, error.strerror or str(error)))
    return done._replace(restored=list(dict.fromkeys(done.restored)))
