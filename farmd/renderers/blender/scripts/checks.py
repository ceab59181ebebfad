"""What would spoil the scene's frames: missing files, and simulations that are not baked."""

import glob
import os
import re

import bpy

from .loaded import scene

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


def caches_of(modifier):
    if modifier.type in ("CLOTH", "SOFT_BODY"):
        return [modifier.point_cache]
    if modifier.type == "PARTICLE_SYSTEM":
        system = modifier.particle_system
        is_hair, physics = system.settings.type == "HAIR", system.settings.physics_type
        moves = system.use_hair_dynamics if is_hair else physics not in ("NO", "KEYED")
        return [system.point_cache] if moves else []
    if modifier.type == "DYNAMIC_PAINT" and modifier.canvas_settings:
        surfaces = modifier.canvas_settings.canvas_surfaces
        return [surface.point_cache for surface in surfaces if surface.surface_format == "VERTEX"]
    return []


def is_unbaked(modifier):
    if modifier.type == "FLUID" and modifier.fluid_type == "DOMAIN":
        folder = bpy.path.abspath(modifier.domain_settings.cache_directory)
        return not glob.glob(os.path.join(glob.escape(folder), "data", "*"))
    return any(not (cache.is_baked or cache.use_external) for cache in caches_of(modifier))


def unbaked_simulations():
    world = scene.rigidbody_world
    if world and world.enabled and world.collection and world.collection.objects:
        yield from () if world.point_cache.is_baked else ["the rigid bodies"]
    for thing in scene.objects:
        for modifier in () if thing.hide_render else thing.modifiers:
            if modifier.show_render and is_unbaked(modifier):
                yield f"{modifier.name} on {thing.name}"


def listed(names):
    more = f" and {len(names) - NAMED_AT_MOST} more" if len(names) > NAMED_AT_MOST else ""
    return ", ".join(names[:NAMED_AT_MOST]) + more


def warnings():
    if missing := sorted(set(missing_files())):
        yield f"the scene uses textures or other files that are missing: {listed(missing)}"
    if unbaked := list(unbaked_simulations()):
        yield (
            f"the scene has simulations that are not baked: {listed(unbaked)}; "
            "bake them and save, or they will jump from frame to frame"
        )
