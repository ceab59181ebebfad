"""What becomes of a try's files and of the old ones, before its verdicts are written. It may hang."""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from farmd.render.pictures.files import stamps
from farmd.render.rules.checks import Fault
from farmd.render.rules.verdict import Evidence, Judgement
from farmd.render.undo.keeper import Backup, Keeper

_NOT_THE_TRYS = (Fault.MISSING, Fault.STALE, Fault.CLOSED)


class Settled(NamedTuple):
    judged: Judgement
    failed_pictures: Sequence[str] = ()  # where its whole pictures are now
    untrusted_ns: Mapping[int, tuple[int, ...]] = MappingProxyType(
        {}
    )  # by frame, of those that could not be moved


def _clear_skipped(keeper: Keeper, paths: Collection[str]) -> bool:
    """Whether the renderer will now render the frame."""
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError):
            keeper.displace(path)
    return not any(map(os.path.exists, paths))


def settle(
    keeper: Keeper, backup: Backup, tried: Evidence, judged: Judgement, spared: Collection[int]
) -> Settled:
    """The `spared` frames have been handed to another try since this one saved them."""
    failed_pictures, untrusted_ns, unblocked = [], {}, set()
    for frame in judged.passed:
        backup.accept(tried.expected[frame])
    for frame in (each for each in judged.not_passed if each not in spared):
        check = tried.checks.get(frame)
        files = [file for file in check.files if file.fault not in _NOT_THE_TRYS] if check else []
        skipped = [file.path for file in files if file.path in tried.skipped]
        written = [file for file in files if file.fault or file.path not in skipped]
        paths, broken = [file.path for file in written], check.broken if check else ()
        failed_pictures += backup.reject(tried.expected[frame], paths, broken)
        now = stamps(paths)
        if left := [f.mtime_ns for f in written if not f.fault and now[f.path] == (f.size, f.mtime_ns)]:
            untrusted_ns[frame] = tuple(left)
        if skipped and tried.ran_well and _clear_skipped(keeper, skipped):
            unblocked.add(frame)
    backup.close()
    is_free = judged.is_free or unblocked.issuperset(judged.not_passed)
    return Settled(judged._replace(is_free=is_free), failed_pictures, untrusted_ns)
