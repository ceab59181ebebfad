"""The point caches that hold cloth, soft bodies, particles, hair, dynamic paint and rigid bodies."""

import glob
import os

import bpy


def point_caches_of(modifier):
    if modifier.type in ("CLOTH", "SOFT_BODY"):
        return [modifier.point_cache]
    if modifier.type == "PARTICLE_SYSTEM":
        system = modifier.particle_system
        is_hair, physics = system.settings.type == "HAIR", system.settings.physics_type
        moves = system.use_hair_dynamics if is_hair else physics not in ("NO", "KEYED")
        return [system.point_cache] if moves and system.settings.type in ("HAIR", "EMITTER") else []
    if modifier.type == "DYNAMIC_PAINT" and modifier.ui_type == "CANVAS" and modifier.canvas_settings:
        surfaces = modifier.canvas_settings.canvas_surfaces
        return [each.point_cache for each in surfaces if each.is_active and each.surface_format == "VERTEX"]
    return []


def is_unbaked(cache):
    if cache.is_baked or not cache.use_external or cache.filepath.startswith(bpy.app.tempdir):
        return not cache.is_baked
    folder = bpy.path.abspath(cache.filepath, library=cache.id_data.library)
    return not glob.glob(os.path.join(glob.escape(folder), "*.bphys"))


def is_hair(modifier):
    return hasattr(modifier, "particle_system") and modifier.particle_system.settings.type == "HAIR"


def stays_on_disk(modifier):
    """Dynamic paint has no cache in memory, and hair that nobody has combed vanishes with one."""
    return is_hair(modifier) or hasattr(modifier, "canvas_settings")


def point_at(cache, folder):
    """In another order Blender would read the old folder, rename its files, or crash on the rigid bodies."""
    cache.filepath, cache.index = folder, 0
    cache.use_external = True
    cache.name = "baked"


def move_to_memory(cache):
    """Particles behave otherwise while their cache is an external one."""
    cache.use_disk_cache = False
    cache.use_external = False


def leave_real_folder(cache, modifier):
    """Blender writes and deletes an unbaked disk cache as it goes, and that folder is the artist's."""
    if (cache.use_disk_cache or cache.use_external) and is_unbaked(cache):
        point_at(cache, os.path.join(bpy.app.tempdir, os.urandom(8).hex()))
        if not stays_on_disk(modifier):
            move_to_memory(cache)


def load_cache(cache, modifier, folder, span):
    point_at(cache, folder)
    cache.frame_start, cache.frame_end = span
    if not stays_on_disk(modifier):
        move_to_memory(cache)
