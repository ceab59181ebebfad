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
