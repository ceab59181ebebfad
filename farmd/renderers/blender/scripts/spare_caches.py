"""Runs before the scene loads. The load itself works out a frame, and would write it to each disk cache."""

import bpy

from .caches import leave_real_folder, point_caches_of


@bpy.app.handlers.persistent
def spare(*_):
    for thing in bpy.data.objects:
        for modifier in thing.modifiers:
            for cache in point_caches_of(modifier):
                leave_real_folder(cache, modifier)


bpy.app.handlers.load_post.append(spare)
