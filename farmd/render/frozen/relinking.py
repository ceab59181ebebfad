"""Lets a renderer's own code point the absolute paths inside a frozen scene file at their copies."""

import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

from farmd.render.frozen.paths import in_copy
from farmd.render.frozen.store import hash_of


class Relink(NamedTuple):
    renderer: str  # its folder in farmd/renderers has `relink.py`
    folder: str  # the scene file's, as the renderer spells it


def copy_in(path: str, copy: str, relink: Relink | None, is_over: Callable[[], bool] = bool) -> str:
    """Writes what is to be stored for an original, and returns its hash. Raises OSError."""
    digest = hash_of(path, copy, is_over)
    if relink is None or is_over():
        return digest

    def relative(target: str) -> str:
        return os.path.relpath(in_copy(copy, target), in_copy(copy, relink.folder))

    module, draft = importlib.import_module(f"farmd.renderers.{relink.renderer}.relink"), f"{copy}.relinked"
    if not module.relink(copy, draft, relative):
        return digest
    os.replace(draft, copy)
    return hash_of(copy)
