"""The simulations that the render depends on, and that nobody has baked."""

import collections
import glob
import os
import tempfile

import bpy

from .caches import is_unbaked, point_caches_of
from .loaded import scene
from .zones import point_zone_at, zone_address, zone_of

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


def curves_of_action(action):
    if not getattr(action, "layers", None):
        return getattr(action, "fcurves", ())
    bags = (bag for layer in action.layers for strip in layer.strips for bag in strip.channelbags)
    return [curve for bag in bags for curve in bag.fcurves]


def is_keyed(owner, name):
    if not (motion := owner.id_data.animation_data):
        return False
    actions = {motion.action, *(strip.action for track in motion.nla_tracks for strip in track.strips)}
    curves = [*motion.drivers, *(curve for action in actions for curve in curves_of_action(action))]
    return owner.path_from_id(name) in (curve.data_path for curve in curves)


def may_render(thing):
    return not thing.hide_render or is_keyed(thing, "hide_render")


def objects_of_layer(layer):
    if not layer.collection.hide_render:
        yield from () if layer.exclude else filter(may_render, layer.collection.objects)
        for child in layer.children:
            yield from objects_of_layer(child)


def needed_by(home, uses):
    """All that its visible objects lead to, such as an instance, or a hidden cloth that deforms a dress."""
    layers = [layer for layer in home.view_layers if layer.use] or list(home.view_layers)
    below = home
    while below := below.background_set:
        layers += below.view_layers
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
        point_zone_at(zone_of(copy.modifiers[modifier.name], zone.bake_id), folder)
        which = zone_address(copy, modifier, zone)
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
        if modifier.type == "FLUID" or point_caches_of(modifier) or getattr(modifier, "bakes", ())
        if modifier.show_render or is_keyed(modifier, "show_render")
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
