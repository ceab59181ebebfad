"""What would spoil the scene's frames: missing files, and simulations that are not baked."""

import glob
import os
import re

import bpy

from .simulations import to_bake, unbakeable

NAMED_AT_MOST = 5


def is_missing(block):
    path = bpy.path.abspath(block.filepath, library=block.library)
    if "<UDIM>" in path or "<UVTILE>" in path:
        return not glob.glob(re.sub("<UDIM>|<UVTILE>", "*", glob.escape(path)))
    return not os.path.exists(path)


def missing_files():
    images = [image for image in bpy.data.images if image.source not in ("GENERATED", "VIEWER")]
    for block in (*images, *bpy.data.volumes, *bpy.data.cache_files):
        is_used = block.users > block.use_fake_user and block.filepath
        if is_used and not getattr(block, "packed_file", None) and is_missing(block):
            yield block.filepath
    for library in bpy.data.libraries:
        if not library.packed_file and not os.path.exists(bpy.path.abspath(library.filepath)):
            yield library.filepath


def listed(names):
    more = f" and {len(names) - NAMED_AT_MOST} more" if len(names) > NAMED_AT_MOST else ""
    return ", ".join(names[:NAMED_AT_MOST]) + more


def warnings():
    if missing := sorted(set(missing_files())):
        yield f"the scene uses textures or other files that are missing: {listed(missing)}"
    if unbaked := to_bake():
        yield (
            f"the scene has simulations that are not baked: {listed(unbaked)}; "
            "bake them and save, or they will jump from frame to frame"
        )
    yield from unbakeable()
