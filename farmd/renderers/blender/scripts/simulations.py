"""The simulations that the render depends on, and that nobody has baked."""

import collections
import glob
import os
import tempfile

import bpy

from .caches import is_unbaked, point_caches_of
from .loaded import scene

# `owner` is an object, or the scene of the rigid bodies. `store` is a point cache, or a zone's bake settings.
Simulation = collections.namedtuple("Simulation", "name scene owner modifier part store")


def scenes_shown_by(home):
    shown = [home.background_set]
    if home.render.use_sequencer and (editor := home.sequence_editor):
        strips = editor.strips_all if hasattr(editor, "strips_all") else editor.sequences_all
        shown += [strip.scene for strip in strips if strip.type == "SCENE" and not strip.mute]
    tree = getattr(home, "compositing_node_group", None) or (bpy.app.version < (5,) and home.node_tree)
    if home.render.use_compositing and tree:
        shown += [node.scene for node in tree.nodes if node.type == "R_LAYERS" and not node.mute]
    return filter(None, shown)


def scenes_at_work():
    found = [scene]
    for home in found:
        found += [each for each in dict.fromkeys(scenes_shown_by(home)) if each not in found]
    return found


def may_render(thing):
    return not thing.hide_render or bool(thing.animation_data)


def objects_of_layer(layer):
    if not layer.collection.hide_render:
        yield from () if layer.exclude else filter(may_render, layer.collection.objects)
        for child in layer.children:
            yield from objects_of_layer(child)


def needed_by(home, uses):
    """All that its visible objects lead to, such as an instance, or a hidden cloth that deforms a dress."""
    layers = [layer for layer in home.view_layers if layer.use] or home.view_layers
    pending = [thing for layer in layers for thing in objects_of_layer(layer.layer_collection)]
    pending += [home.camera, home.world]
    needed = set()
    while pending:
        block = pending.pop()
        if block and block not in needed and not isinstance(block, bpy.types.Scene):
            needed.add(block)
            pending += uses[block]
    return needed


def is_packed_zone(thing, modifier, zone):
    """Blender tells only by unpacking it, so that is done to a copy."""
    if not hasattr(zone, "bake_target"):
        return False
    copy = thing.copy()
    with tempfile.TemporaryDirectory() as folder:
        twin = next(each for each in copy.modifiers[modifier.name].bakes if each.bake_id == zone.bake_id)
        twin.use_custom_path, twin.directory = True, folder
        which = {"session_uid": copy.session_uid, "modifier_name": modifier.name, "bake_id": zone.bake_id}
        outcome = bpy.ops.object.geometry_node_bake_unpack_single(method="WRITE_ORIGINAL", **which)
    bpy.data.objects.remove(copy)
    return "FINISHED" in outcome


def has_files(folder, library, *pattern):
    return folder and glob.glob(
        os.path.join(glob.escape(bpy.path.abspath(folder, library=library)), *pattern)
    )


def unbaked_zones(thing, modifier):
    for zone in getattr(modifier, "bakes", ()):
        # Blender 4.0 has no `node`, and bakes nothing but zones.
        node = getattr(zone, "node", None)
        if node and node.bl_idname != "GeometryNodeSimulationOutput":
            continue
        folder, below = (
            (zone.directory, "") if zone.use_custom_path else (modifier.bake_directory, zone.bake_id)
        )
        if not (
            has_files(folder, thing.library, str(below), "meta", "*") or is_packed_zone(thing, modifier, zone)
        ):
            yield zone.bake_id, zone


def working_modifiers():
    """Those of the needed objects that could hold a simulation, each with its scene and its object."""
    able = [
        (thing, modifier)
        for thing in bpy.data.objects
        for modifier in thing.modifiers
        if modifier.show_render or thing.animation_data
        if modifier.type == "FLUID" or point_caches_of(modifier) or getattr(modifier, "bakes", ())
    ]
    uses = collections.defaultdict(list)
    for block, users in bpy.data.user_map().items() if able else ():
        for user in users:
            is_hidden = isinstance(block, bpy.types.Object) and not may_render(block)
            if not (is_hidden and isinstance(user, bpy.types.Collection)):
                uses[user].append(block)
    for home in scenes_at_work() if able else ():
        needed = needed_by(home, uses)
        yield from ((home, thing, modifier) for thing, modifier in able if thing in needed)
        able = [pair for pair in able if pair[0] not in needed]


def unbaked_simulations():
    for home in scenes_at_work():
        world = home.rigidbody_world
        bodies = world.collection.all_objects if world and world.enabled and world.collection else ()
        moves = any(body.rigid_body and body.rigid_body.type == "ACTIVE" for body in bodies)
        if moves and is_unbaked(world.point_cache):
            name = "the rigid bodies" + ("" if home == scene else f" of {home.name}")
            yield Simulation(name, home, home, None, 0, world.point_cache)
    for home, thing, modifier in working_modifiers():
        caches = [pair for pair in enumerate(point_caches_of(modifier)) if is_unbaked(pair[1])]
        for part, store in (*caches, *unbaked_zones(thing, modifier)):
            yield Simulation(f"{modifier.name} on {thing.name}", home, thing, modifier, part, store)


def to_bake():
    return list(dict.fromkeys(each.name for each in unbaked_simulations()))


def unbakeable():
    problems = []
    for home, thing, modifier in working_modifiers():
        if modifier.type == "FLUID" and modifier.fluid_type == "DOMAIN":
            domain = modifier.domain_settings
            # A Replay cache has only the frames that were played.
            last = (
                f"{min(domain.cache_frame_end, home.frame_end):04}" if domain.cache_type == "REPLAY" else "*"
            )
            if not has_files(domain.cache_directory, thing.library, "*", f"*_{last}.*"):
                problems.append(
                    f"the fluid in {thing.name} is not baked; in its Cache panel, "
                    "set Type to All, press Bake All, and save"
                )
    return problems
