"""Runs inside Blender: tiny scenes, and the probe's script run on them without a new start."""

import contextlib
import io
import json
import os

import bpy

IS_5 = bpy.app.version >= (5, 0)


def begin(folder):
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    bpy.ops.wm.read_homefile(use_factory_startup=True)
    scene = bpy.context.scene
    set_up(scene)
    return scene


def set_up(scene):
    scene.render.engine, scene.frame_end, scene.render.filepath = "CYCLES", 4, "//out/f_#"
    scene.render.resolution_x = scene.render.resolution_y = 16
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.device = 1, False, "CPU"
    if IS_5:
        scene.render.compositor_device = "CPU"


def save(name="shot.blend"):
    bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath(name), relative_remap=False)


def load(**options):
    with contextlib.suppress(RuntimeError):  # it reports a missing library, and loads the rest
        bpy.ops.wm.open_mainfile(filepath=os.path.abspath("shot.blend"), **options)


def ask(frames=()):
    question = {"spans": [[frame, frame + 1, 1] for frame in frames], "changes": []}
    os.environ["FARMD_QUESTION"] = json.dumps(question)
    with contextlib.redirect_stdout(io.StringIO()) as said, open(os.environ["PROBE"]) as script:
        exec(script.read(), {})
    return json.loads(said.getvalue().rpartition("FARMD_SCENE ")[2])


def paint(path):
    picture = bpy.data.images.new("paint", 16, 16)
    picture.generated_color, picture.filepath_raw = (0, 1, 0, 1), os.path.abspath(path)
    picture.save()
    bpy.data.images.remove(picture)


def image(path="//map.png", source="FILE"):
    made = bpy.data.images.new("map", 1, 1, tiled=source == "TILED")
    made.source, made.filepath = source, path
    return made


def texture(tree, picture=None, kind="ShaderNodeTexImage"):
    node = tree.nodes.new(kind)
    node.image = picture or image()
    return node


def cube_tree():
    return bpy.data.materials["Material"].node_tree


def colour(socket):
    return cube_tree().links.new(socket, cube_tree().nodes["Principled BSDF"].inputs["Base Color"])


def textured(picture=None):
    node = texture(cube_tree(), picture)
    colour(node.outputs[0])
    return node


def add_socket(tree, side, kind, name):
    if IS_5:
        return tree.interface.new_socket(name, in_out=side, socket_type=kind)
    return (tree.inputs if side == "INPUT" else tree.outputs).new(kind, name)


def compositor(scene):
    """A new tree, its Render Layers node, and the socket that takes the picture."""
    if not IS_5:
        scene.use_nodes = True
        nodes = scene.node_tree.nodes
        return scene.node_tree, nodes["Render Layers"], nodes["Composite"].inputs[0]
    tree = bpy.data.node_groups.new("effect", "CompositorNodeTree")
    add_socket(tree, "OUTPUT", "NodeSocketColor", "Image")
    scene.compositor_effects.new("effect").node_group = tree
    layers, end = tree.nodes.new("CompositorNodeRLayers"), tree.nodes.new("NodeGroupOutput")
    tree.links.new(layers.outputs[0], end.inputs[0])
    return tree, layers, end.inputs[0]


def strips(scene):
    editor = scene.sequence_editor_create()
    return editor.strips if IS_5 else editor.sequences


def link_collection(path, name):
    with bpy.data.libraries.load(os.path.abspath(path), link=True, relative=True) as (_, wanted):
        wanted.collections = [name]
    return wanted.collections[0]


def instance(scene, collection):
    empty = bpy.data.objects.new("instance", None)
    empty.instance_type, empty.instance_collection = "COLLECTION", collection
    scene.collection.objects.link(empty)
    return empty


def cube_apart(scene, name="asset"):
    """The cube leaves the scene for a collection of its own."""
    cube, collection = scene.objects["Cube"], bpy.data.collections.new(name)
    collection.objects.link(cube)
    bpy.data.collections["Collection"].objects.unlink(cube)
    collection.use_fake_user = True
    return collection
