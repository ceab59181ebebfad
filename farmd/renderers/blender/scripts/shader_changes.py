"""Whether one frame of the file may need other shaders than another. In doubt, it may."""

import bpy

from .animation import animated_curves
from .listeners import has_frame_listener

BRING_MATERIALS = "NODES", "PARTICLE_SYSTEM", "MESH_SEQUENCE_CACHE", "FLUID"
SWITCHES = "hide_", "visible_", "modifiers["


def may_come_and_go(thing):
    """A curve or a text with no faces yet has no shader yet."""
    paths = [curve.data_path for curve in animated_curves(thing)]
    return (
        any(modifier.type in BRING_MATERIALS for modifier in thing.modifiers)
        or any(switch in path for path in paths for switch in SWITCHES)
        or bool(thing.animation_data and thing.animation_data.nla_tracks)
        or bool(thing.type not in ("CAMERA", "LIGHT") and getattr(thing.data, "animation_data", None))
        or getattr(thing.data, "is_sequence", False)
    )


def shaders_may_change():
    """A value that leaves zero, such as a keyed emission, makes another shader too."""
    trees = [*bpy.data.node_groups, *(each.node_tree for each in (*bpy.data.materials, *bpy.data.worlds))]
    return (
        any(tree and tree.type == "SHADER" and tree.animation_data for tree in trees)
        or any(map(may_come_and_go, bpy.data.objects))
        or has_frame_listener()
    )
