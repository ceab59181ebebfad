"""Runs inside Blender: saves scenes with a simulation in each tile, once in `raw` and once in `baked`.

In the second, the artist has baked each one in plain view, before she moved it to its place.
"""

import json
import os

import bpy

TILE_M, TILE_PX, LAST = 8, 24, 8
HAS_ZONES = bpy.app.version >= (4, 2)


def grid():
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=3, y_subdivisions=3, size=3, location=(x, 0, 1.5))
    bpy.context.object.rotation_euler.x = 1.2
    return bpy.context.object


def cube(size, *location):
    bpy.ops.mesh.primitive_cube_add(size=size, location=location)
    return bpy.context.object


def cloth(thing=None):
    thing = thing or grid()
    thing.modifiers.new("Cloth", "CLOTH").point_cache.frame_end = LAST
    return thing


def subdivided_cloth():
    thing = grid()
    thing.modifiers.new("Fine", "SUBSURF").levels = 2 if is_baked else 0
    return cloth(thing)


def cloth_on_a_hidden_floor():
    floor = cube(4, x, 0, -2.2)
    floor.modifiers.new("Collision", "COLLISION")
    floor.hide_render = True
    return cloth()


def cloth_with_a_run_up():
    thing = cloth()
    thing.modifiers[0].point_cache.frame_start = -2
    thing.location.z = 4
    return thing


def cloth_on_disk():
    thing = cloth()
    thing.modifiers[0].point_cache.use_disk_cache = True
    return thing


def cloth_with_a_lost_bake():
    """It is renamed afterwards, and its files have the old name."""
    thing = cloth_on_disk()
    if not is_baked:
        bake(thing)
    return thing


def soft_body():
    thing = grid()
    body = thing.modifiers.new("Soft", "SOFT_BODY")
    body.settings.use_goal, body.point_cache.frame_end = False, LAST
    return thing


def emitter(**values):
    thing = grid()
    system = thing.modifiers.new("Particles", "PARTICLE_SYSTEM").particle_system
    thing.show_instancer_for_render, system.point_cache.frame_end = False, LAST
    for name, value in values.items():
        setattr(system.settings, name, value)
    return thing


def particles():
    spark = {"render_type": "OBJECT", "instance_object": cube(1, 0, 0, 99), "particle_size": 0.8}
    spin = {"use_rotations": True, "use_dynamic_rotation": True, "angular_velocity_factor": 4}
    return emitter(count=12, frame_end=6, lifetime=4, normal_factor=3, **spark, **spin)


def hair():
    thing = emitter(type="HAIR", count=12, hair_length=3, radius_scale=0.3)
    thing.rotation_euler = (0, 0.6, 0)
    thing.particle_systems[0].use_hair_dynamics = True
    # Blender renders no uncombed hair at all from a bake in memory.
    thing.particle_systems[0].point_cache.use_disk_cache = is_baked
    return thing


def rigid_body():
    thing = cube(2, x, 0, 2)
    bpy.ops.rigidbody.object_add()
    bpy.context.scene.rigidbody_world.point_cache.frame_end = LAST
    return thing


def paint():
    brush = cube(1.5, x - 2, 0, 1.5)
    brush.modifiers.new("Brush", "DYNAMIC_PAINT").ui_type = "BRUSH"
    bpy.ops.dpaint.type_toggle(type="BRUSH")
    brush.keyframe_insert("location", frame=1)
    brush.location.x += 4
    brush.keyframe_insert("location", frame=LAST)
    thing = grid()
    canvas = thing.modifiers.new("Canvas", "DYNAMIC_PAINT")
    bpy.ops.dpaint.type_toggle(type="CANVAS")
    surface = canvas.canvas_settings.canvas_surfaces[0]
    surface.surface_type, surface.displace_factor, surface.frame_end = "DISPLACE", 6, LAST
    return thing


def node_group(*kinds):
    """The geometry passes through these nodes in turn."""
    tree = bpy.data.node_groups.new("nodes", "GeometryNodeTree")
    for side, sockets in ("INPUT", "inputs"), ("OUTPUT", "outputs"):
        if hasattr(tree, "interface"):
            tree.interface.new_socket("Geometry", in_out=side, socket_type="NodeSocketGeometry")
        else:
            getattr(tree, sockets).new("NodeSocketGeometry", "Geometry")
    nodes = [tree.nodes.new(kind) for kind in ("NodeGroupInput", *kinds, "NodeGroupOutput")]
    return tree, nodes


def chain(tree, nodes):
    for one, following in zip(nodes, nodes[1:], strict=False):  # noqa: RUF007
        tree.links.new(one.outputs["Geometry"], following.inputs["Geometry"])
    return tree


def sinking():
    """Its red comes from a material that nothing but the zone's own nodes names."""
    kinds = ("SimulationInput", "SetPosition", "SetMaterial", "SimulationOutput")
    tree, nodes = node_group(*("GeometryNode" + kind for kind in kinds))
    nodes[1].pair_with_output(nodes[4])
    nodes[2].inputs["Offset"].default_value = (0, -0.4, 0)
    red = nodes[3].inputs["Material"].default_value = bpy.data.materials.new("red")
    red.use_nodes = True
    red.node_tree.nodes["Principled BSDF"].inputs["Base Color"].default_value = (1, 0, 0, 1)
    return chain(tree, nodes)


def zone(tree=None):
    thing = grid()
    thing.modifiers.new("Nodes", "NODES").node_group = tree or sinking()
    return thing


def nested_zone():
    tree, nodes = node_group("GeometryNodeGroup")
    nodes[1].node_tree = sinking()
    return zone(chain(tree, nodes))


def zone_with_own_settings():
    thing = zone()
    own = thing.modifiers[0].bakes[0]
    own.use_custom_simulation_frame_range, own.frame_start, own.frame_end = True, 3, 6
    own.use_custom_path, own.directory = True, "//own_bake"
    if hasattr(own, "bake_target"):
        own.bake_target = "DISK"
    return thing


def zone_after_cloth():
    thing = cloth()
    tree = sinking()
    tree.links.new(tree.nodes["Group Input"].outputs[0], tree.nodes["Set Position"].inputs[0])
    thing.modifiers.new("Nodes", "NODES").node_group = tree
    return thing


def cloth_after_nodes():
    """They subdivide it in the render alone."""
    tree, (start, divide, end) = node_group("GeometryNodeSubdivideMesh")
    tree.links.new(start.outputs[0], divide.inputs[0])
    tree.links.new(divide.outputs[0], end.inputs[0])
    if not is_baked:
        (opposite := tree.nodes.new("FunctionNodeBooleanMath")).operation = "NOT"
        tree.links.new(tree.nodes.new("GeometryNodeIsViewport").outputs[0], opposite.inputs[0])
        tree.links.new(opposite.outputs[0], divide.inputs["Level"])
    return cloth(zone(tree))


def in_view(thing):
    pass


def hidden_object(thing):
    thing.hide_viewport = True


def hidden_modifier(thing):
    thing.modifiers[-1].show_viewport = False


def take_out(thing):
    collection = bpy.data.collections.new(thing.name)
    for old in thing.users_collection:
        old.objects.unlink(thing)
    collection.objects.link(thing)
    return collection


def hidden_collection(thing):
    scene.collection.children.link(collection := take_out(thing))
    collection.hide_viewport = True


def instance(collection):
    empty = bpy.data.objects.new("instancer", None)
    empty.instance_type, empty.instance_collection = "COLLECTION", collection
    scene.collection.objects.link(empty)


def instanced(thing):
    instance(take_out(thing))


def shown_by_nodes(thing):
    take_out(thing)
    tree, nodes = node_group("GeometryNodeObjectInfo")
    nodes[1].transform_space, nodes[1].inputs["Object"].default_value = "RELATIVE", thing
    zone(chain(tree, nodes[1:]))


def shown_by_particles(thing):
    take_out(thing)
    emitter(
        physics_type="NO",
        count=1,
        frame_end=1,
        render_type="OBJECT",
        instance_object=thing,
        particle_size=0.7,
    )


def hidden_proxy(thing):
    thing.hide_render = True
    wrap = grid().modifiers.new("Wrap", "SHRINKWRAP")
    wrap.target = thing


def from_library(thing):
    collection = take_out(thing)
    name, path = collection.name, os.path.abspath(f"{folder}/{thing.name}.blend")
    bpy.data.libraries.write(path, {collection})
    bpy.data.batch_remove([thing, collection])
    with bpy.data.libraries.load(path, link=True) as (_, wanted):
        wanted.collections = [name]
    return wanted.collections[0]


def linked(thing):
    """Writing a library loses the bake, so the baked scene keeps its own."""
    instance(take_out(thing) if is_baked else from_library(thing))


def overridden(thing):
    if not is_baked:
        scene.collection.objects.link(original := from_library(thing).objects[0])
        original.override_create(remap_local_usages=True)


def in_set(thing):
    scene.background_set.collection.children.link(take_out(thing))


def baked_before(thing):
    """A second bake would make it fall upwards."""
    if thing.modifiers[0].type == "CLOTH":
        thing.modifiers[0].settings.effector_weights.gravity = -1
    else:
        thing.modifiers[0].node_group.nodes["Set Position"].inputs["Offset"].default_value = (0, 0.4, 0)


def unused(thing):
    thing.hide_render = True


def switched_off(thing):
    thing.modifiers[0].show_render = False


def excluded(thing):
    scene.collection.children.link(take_out(thing))
    bpy.context.view_layer.layer_collection.children[thing.name].exclude = True


KINDS = [cloth, subdivided_cloth, cloth_on_a_hidden_floor, cloth_with_a_run_up, cloth_on_disk]
KINDS += [cloth_after_nodes, soft_body, particles, hair, rigid_body, paint]
KINDS += [zone, nested_zone, zone_with_own_settings, zone_after_cloth] * HAS_ZONES
PLACES = [hidden_object, hidden_modifier, hidden_collection, instanced, shown_by_nodes, shown_by_particles]
PLACES += [hidden_proxy, linked, overridden, in_set]
IDLE = [baked_before, unused, switched_off, excluded]
MOVED = [cloth, *[zone] * HAS_ZONES]
TILES = [(cloth_with_a_lost_bake, in_view)]  # first, since a bake fills the caches of all that is there
TILES += [(kind, place) for place in IDLE + PLACES for kind in MOVED] + [(kind, in_view) for kind in KINDS]
TILES += [(particles, linked), (hair, instanced)]


def bake(thing):
    for modifier in thing.modifiers:
        cache = getattr(getattr(modifier, "particle_system", modifier), "point_cache", None)
        if cache and not cache.is_baked:
            with bpy.context.temp_override(point_cache=cache):
                bpy.ops.ptcache.bake(bake=True)
        elif getattr(modifier, "bakes", ()):
            if not hasattr(modifier, "bake_target"):  # this Blender cannot pack a bake
                modifier.bake_directory = f"//bakes/{thing.name}"
            with bpy.context.temp_override(active_object=thing, object=thing):
                bpy.ops.object.simulation_nodes_cache_bake()


def set_up(home, tiles):
    home.render.engine, home.frame_end, home.gravity.z = "CYCLES", LAST, -70
    home.render.resolution_x, home.render.resolution_y = TILE_PX * tiles, TILE_PX
    home.render.dither_intensity, home.render.filepath = 0, "//out/#"
    home.cycles.samples, home.cycles.use_denoising, home.cycles.max_bounces = 2, False, 0
    home.render.film_transparent = True
    home.world = bpy.data.worlds.new("white")
    home.world.color = (1, 1, 1)
    home.camera = bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
    home.camera.data.type, home.camera.data.ortho_scale = "ORTHO", TILE_M * tiles
    home.camera.location, home.camera.rotation_euler.x = (TILE_M * (tiles - 1) / 2, -20, 0), 1.5708
    home.collection.objects.link(home.camera)


def begin(name, tiles):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    set_up(bpy.context.scene, tiles)
    bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath(f"{folder}/{name}.blend"))
    return bpy.context.scene


def save():
    bpy.context.preferences.filepaths.save_version = 0
    bpy.ops.wm.save_mainfile()


for folder, is_baked in ("raw", False), ("baked", True):
    os.mkdir(folder)
    scene = begin("row", len(TILES))
    scene.render.use_motion_blur = True
    scene.render.use_simplify, scene.render.simplify_subdivision = not is_baked, 1
    scene.background_set = bpy.data.scenes.new("set")
    things = []
    for number, (kind, place) in enumerate(TILES):
        x = number * TILE_M
        things.append(kind())
        things[-1].name = f"{kind.__name__} {place.__name__}"
        if place == baked_before:
            bake(things[-1])
    for thing in scene.objects:  # so that no tile shows in another
        thing.visible_shadow = thing.visible_diffuse = False
    if is_baked:
        bpy.ops.ptcache.bake_all(bake=True)
        for thing in things:
            bake(thing)
    for number, (thing, (_, place)) in enumerate(zip(things, TILES, strict=True)):
        x = number * TILE_M
        place(thing)
    save()

    # The edit shows a scene with a cloth, which stands on a set with a rigid body.
    scene = begin("edit", 2)
    x = 0
    rigid_body()
    shot, edit = bpy.data.scenes.new("shot"), bpy.data.scenes.new("edit")
    for home in shot, edit:
        set_up(home, 2)
    x = TILE_M
    flag = cloth()
    if is_baked:
        bpy.ops.ptcache.bake_all(bake=True)
    shot.collection.children.link(take_out(flag))
    shot.background_set = scene
    editor = edit.sequence_editor_create()
    (editor.strips if hasattr(editor, "strips") else editor.sequences).new_scene("shot", shot, 1, 1)
    save()

    # The raw one gets its cloth from the command's script.
    scene, x = begin("plain", 1), 0
    flag = grid()
    if is_baked:
        flag.location.z += 1
        bake(cloth(flag))
    save()

folder = "raw"
begin("smoke", 1)
fluid = cube(2, 0, 0, 0).modifiers.new("Fluid", "FLUID")
fluid.show_viewport, fluid.fluid_type = False, "DOMAIN"
save()
with open("tiles.json", "w") as file:
    json.dump([[f"{kind.__name__} {place.__name__}", place not in IDLE] for kind, place in TILES], file)
