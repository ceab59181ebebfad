"""Whether one frame of the file may need other shaders than another. In doubt, it may."""

import bpy

from .animation import drivers_of, keyed_curves

BRING_MATERIALS = "NODES", "PARTICLE_SYSTEM", "MESH_SEQUENCE_CACHE"
SWITCHES = "hide_", "show_render", "visible_"


def may_come_and_go(thing):
    paths = [curve.data_path for curve in (*keyed_curves(thing), *drivers_of(thing))]
    return (
        any(modifier.type in BRING_MATERIALS for modifier in thing.modifiers)
        or any(switch in path for path in paths for switch in SWITCHES)
        or bool(thing.animation_data and thing.animation_data.nla_tracks)
    )


def shaders_may_change():
    """A value that leaves zero, such as a keyed emission, makes another shader too."""
    trees = [*bpy.data.node_groups, *(each.node_tree for each in (*bpy.data.materials, *bpy.data.worlds))]
    listeners = (*bpy.app.handlers.frame_change_pre, *bpy.app.handlers.frame_change_post)
    return (
        any(tree and tree.type == "SHADER" and tree.animation_data for tree in trees)
        or any(map(may_come_and_go, bpy.data.objects))
        # farmd's own scripts belong to no module.
        or any(getattr(each, "__module__", "") not in (None, "builtins") for each in listeners)
    )
