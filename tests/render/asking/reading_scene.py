"""Runs inside Blender: a scene that reads a file of every kind, and the inputs that the probe lists."""

import json
import os
import shutil
import sys
import wave
from pathlib import Path

import bpy

sys.path.insert(0, os.path.dirname(__file__))
import building as b


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def libraries():
    scene = b.begin("project")
    touch("assets/deep/wood.png")
    b.textured(b.image("//wood.png"))
    b.cube_apart(scene, "chair")
    b.save("assets/deep/chair.blend")
    scene = b.begin(".")
    b.save("assets/room.blend")
    room = bpy.data.collections.new("room")
    room.use_fake_user = True
    room.children.link(b.link_collection("assets/deep/chair.blend", "chair"))
    b.save("assets/room.blend")


def pictures(scene):
    touch(
        "../far/sky.png", "maps/skin.1001.png", "maps/skin.1012.png", "maps/decoy.png", "maps/fire_01.decoy"
    )
    touch(
        "maps/fire_01.png", "maps/fire_02.png", "maps/eye_L.png", "maps/eye_R.png", "cut/a.png", "cut/b.png"
    )
    b.textured(b.image(os.path.abspath("../far/sky.png")))
    b.textured(b.image("//maps\\fire_01.png", "SEQUENCE"))
    b.textured(b.image("//maps/skin.<UDIM>.png", "TILED")).image.tiles.new(1012)
    b.textured(b.image("//maps/eye_L.png")).image.use_multiview = True
    b.strips(scene).new_image("cut", "//cut/a.png", 1, 1).elements.append("b.png")
    for number in 1, 2:
        b.paint(f"plate/p{number}.png")
    scene.active_clip = bpy.data.movieclips.load(os.path.abspath("plate/p1.png"))


def others(scene):
    touch("smoke/s_1.vdb", "smoke/s_2.vdb", "lamp.ies", "glow.osl", "glow.oso")
    volume = bpy.data.volumes.new("smoke")
    volume.filepath, volume.is_sequence, volume.use_fake_user = "//smoke/s_1.vdb", True, True
    for kind, path in ("ShaderNodeTexIES", "//lamp.ies"), ("ShaderNodeScript", "//glow.osl"):
        node = b.cube_tree().nodes.new(kind)
        node.mode, node.filepath = "EXTERNAL", path
    with wave.open("beep.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    b.strips(scene).new_sound("beep", "//beep.wav", 2, 1)
    shutil.copy(next(Path("/usr/share/fonts").rglob("*.ttf")), "type.ttf")
    bpy.data.fonts.load(os.path.abspath("type.ttf")).use_fake_user = True


def caches(scene):
    touch("move.mdd", "walk.abc", "points/p_000001_00.bphys", "points/decoy.txt")
    cube = scene.objects["Cube"]
    cube.modifiers.new("move", "MESH_CACHE").filepath = "//move.mdd"
    if "open" in dir(bpy.ops.cachefile):
        bpy.ops.cachefile.open(filepath=os.path.abspath("walk.abc"))
    bpy.data.cache_files[0].use_fake_user = True
    bpy.ops.mesh.primitive_plane_add()
    bpy.context.object.modifiers.new("cloth", "CLOTH").point_cache.use_disk_cache = True
    bpy.context.object.modifiers[0].point_cache.frame_end = 2
    bpy.ops.ptcache.bake_all(bake=True)
    bpy.ops.mesh.primitive_plane_add()
    cache = bpy.context.object.modifiers.new("cloth", "CLOTH").point_cache
    cache.use_external, cache.filepath = True, "//points"


def fluid_cache():
    touch("fluid/data/f_0001.vdb")
    bpy.ops.mesh.primitive_cube_add()
    fluid = bpy.context.object.modifiers.new("fluid", "FLUID")
    fluid.fluid_type = "DOMAIN"
    fluid.domain_settings.cache_type, fluid.domain_settings.cache_directory = "ALL", "//fluid"


def node_bake():
    tree = bpy.data.node_groups.new("kept", "GeometryNodeTree")
    b.add_socket(tree, "OUTPUT", "NodeSocketGeometry", "Geometry")
    cube, bake = tree.nodes.new("GeometryNodeMeshCube"), tree.nodes.new("GeometryNodeBake")
    if not bake.bake_items:
        bake.bake_items.new("GEOMETRY", "Geometry")
    tree.links.new(cube.outputs[0], bake.inputs[0])
    tree.links.new(bake.outputs[0], tree.nodes.new("NodeGroupOutput").inputs[0])
    bpy.ops.mesh.primitive_plane_add()
    modifier = bpy.context.object.modifiers.new("kept", "NODES")
    modifier.node_group, modifier.bake_target, modifier.bake_directory = tree, "DISK", "//bakes"
    which = {"session_uid": bpy.context.object.session_uid, "bake_id": modifier.bakes[0].bake_id}
    bpy.ops.object.geometry_node_bake_single(modifier_name="kept", **which)


libraries()
main = b.begin(".")
b.save()
b.instance(main, b.link_collection("assets/room.blend", "room"))
pictures(main)
others(main)
caches(main)
if b.IS_5:
    node_bake()
else:  # the wheel's fluid solver crashes
    fluid_cache()
b.save()
b.load()
Path("../results.json").write_text(json.dumps(b.ask()["inputs"]))
