"""A shot ends with one version of its inputs. These rules say which frames stand in the way."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from farmd.render.rules.checks import Stamp
from farmd.render.rules.entries import Verdict
from farmd.render.rules.spec import SceneFacts

MOST_PASSES = 2
CHANGING = "changing"  # stands for the version of a try under which a file changed


class Inputs(NamedTuple):
    """A scene's files at one moment."""

    version: str | None = None  # None if farmd knows none of them
    saved_at: float | None = None
    newest: str | None = None  # of the watched files
    lost: str | None = None  # a watched file that is gone


def inputs_of(scene: SceneFacts, watched: Mapping[str, Stamp | None]) -> Inputs:
    if not watched:
        return Inputs(scene.content, scene.saved_at)
    facts = scene.content, [stamp and (stamp.size, stamp.mtime_ns) for stamp in watched.values()]
    saved_ns, newest = max(((s.mtime_ns, path) for path, s in watched.items() if s), default=(0, None))
    saved_at = max(saved_ns / 1e9, scene.saved_at or 0) if scene.frozen else saved_ns / 1e9
    lost = next((path for path, stamp in watched.items() if stamp is None), None)
    return Inputs(hashlib.sha256(ascii(facts).encode()).hexdigest()[:16], saved_at or None, newest, lost)


def outdated(done: Collection[Verdict], present: str | None) -> list[int]:
    """Of the done frames of one edition. A change after the last frame leaves all of one version."""
    versions = {each.version for each in done} - {None}
    if len(versions) < 2 and CHANGING not in versions:
        return []
    return sorted(each.frame for each in done if each.version not in (None, present))
