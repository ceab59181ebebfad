"""Run in Blender. Saves shot/scene.blend under the current folder, with one of each input that Blender reads.

The camera sees a grid, with a cell for each input. Each kind comes by a relative and by an absolute path.
The libraries in `later/` are what somebody publishes after the submit. It needs a `smoke.vdb`.
"""

import itertools
import math
import os
import shutil
import struct
import wave

import bpy

ROOT, IS_NEW = os.getcwd(), bpy.app.version >= (5, 0)
cells, shades = itertools.product(range(6), range(6)), itertools.count(1)


def at(name):
    os.makedirs(os.path.dirname(path := os.path.join(ROOT, name)), exist_ok=True)
    return path


def reference(name, way):
    """As a file in a folder next to `shot` spells it."""
    return f"//../{name}" if way == "relative" else at(name)


def paint(name):
    image, shade = bpy.data.images.new("paint", 4, 4), next(shades)
    image.pixels = [shade * 0.37 % 1, 0.2 + shade * 0.23 % 0.8, shade * 0.11 % 1, 1] * 16
    image.filepath_raw, image.file_format = at(name), "PNG"
    image.save()
    bpy.data.images.remove(image)


def start(name):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.filepaths.save_version = 0
    bpy.ops.wm.save_as_mainfile(filepath=at(name))


def save():
    bpy.ops.wm.save_as_mainfile(
        filepath=bpy.data.filepath, relative_remap=False, compress=len(bpy.data.libraries) > 1
    )


def place(thing):
    thing.location = (*(each - 2.5 for each in next(cells)), 0)
    return thing


def plane(name, image=None):
    bpy.ops.mesh.primitive_plane_add(size=0.9)
    thing, material = place(bpy.context.object), bpy.data.materials.new(name)
    thing.name, material.use_nodes = name, True
    thing.data.materials.append(material)
    nodes, links = material.node_tree.nodes, material.node_tree.links
    glow = nodes.new("ShaderNodeEmission")
    links.new(glow.outputs[0], nodes["Material Output"].inputs[0])
    if image:
        texture = nodes.new("ShaderNodeTexImage")
        texture.image, texture.image_user.frame_duration = image, 3
        texture.image_user.use_auto_refresh = True
        links.new(texture.outputs[0], glow.inputs[0])
    return thing


def picture(name, way, source="FILE"):
    image = bpy.data.images.load(at(name))
    image.source = source
    image.filepath = reference(name.replace("1001", "<UDIM>"), way)
    return image


def texture(name, way):
    paint(name)
    return picture(name, way)


def cloth(name):
    thing = plane(name)
    cache = thing.modifiers.new("cloth", "CLOTH").point_cache
    cache.frame_end, cache.use_disk_cache = 3, True
    bpy.context.scene.gravity, bpy.context.scene.render.fps = (20, 0, 0), 12
    bpy.ops.ptcache.bake_all()
    return thing


def link(name, way, kind, block):
    with bpy.data.libraries.load(at(name), link=True) as (_, wanted):
        setattr(wanted, kind, [block])
    [linked] = getattr(wanted, kind)
    linked.library.filepath = reference(name, way)
    return linked


def gather(name):
    collection = bpy.data.collections.new(name)
    collection.use_fake_user = True
    for thing in bpy.context.scene.objects:
        collection.objects.link(thing)


def show(collection):
    bpy.context.scene.collection.children.link(collection)


def volume(name, way):
    shutil.copyfile(at("smoke.vdb"), at(name))
    block, material = bpy.data.volumes.new(name), bpy.data.materials.new(name)
    block.filepath, material.use_nodes = reference(name, way), True
    nodes, links = material.node_tree.nodes, material.node_tree.links
    nodes.remove(nodes["Principled BSDF"])
    density, glow = nodes.new("ShaderNodeVolumeInfo"), nodes.new("ShaderNodeEmission")
    glow.inputs[0].default_value = (20, 20, 20, 1)
    links.new(density.outputs["Density"], glow.inputs[1])
    links.new(glow.outputs[0], nodes["Material Output"].inputs[1])
    block.materials.append(material)
    thing = place(bpy.data.objects.new(name, block))
    thing.scale = (0.3, 0.3, 0.3)
    bpy.context.scene.collection.objects.link(thing)


def strips(editor, way, channel):
    strips = editor.strips if IS_NEW else editor.sequences
    with wave.open(at(f"sound/{way}.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(struct.pack("<h", int(9000 * math.sin(n / channel))) for n in range(4000)))
    sound = strips.new_sound(way, at(f"sound/{way}.wav"), channel, 1).sound
    sound.filepath = reference(f"sound/{way}.wav", way)
    paint(f"strip-{way}/a.png")
    strip = strips.new_image(way, at(f"strip-{way}/a.png"), channel + 1, 1)
    strip.directory, strip.blend_type, strip.blend_alpha = reference(f"strip-{way}/", way), "ALPHA_OVER", 0.5


def compositor(scene):
    if IS_NEW:
        tree = scene.compositing_node_group = bpy.data.node_groups.new("comp", "CompositorNodeTree")
        tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
        layers, result = tree.nodes.new("CompositorNodeRLayers"), tree.nodes.new("NodeGroupOutput")
        tree.links.new(layers.outputs[0], result.inputs[0])
        scene.render.compositor_device = "CPU"
    else:
        scene.use_nodes = True
        tree = scene.node_tree
    for way in WAYS:
        for frame in 1, 2, 3:
            paint(f"clip-{way}/c.{frame:04}.png")
        clip, out = tree.nodes.new("CompositorNodeMovieClip"), tree.nodes.new("CompositorNodeOutputFile")
        clip.clip = bpy.data.movieclips.load(at(f"clip-{way}/c.0001.png"))
        clip.clip.filepath = reference(f"clip-{way}/c.0001.png", way)
        if IS_NEW:
            out.format.media_type, out.format.file_format = "IMAGE", "PNG"
            out.file_output_items.new("RGBA", "clip")
            out.file_name = "{blend_name}-"
            out.directory = "//made/clip" if way == "relative" else "{blend_dir}/made/other"
        else:
            out.base_path = f"//made/{way}"
        tree.links.new(clip.outputs[0], out.inputs[0])


WAYS = "relative", "absolute"
start("lib/shared.blend")
plane("shared", texture("tex/shared.png", "relative"))
gather("shared")
save()
for way in WAYS:
    start(f"lib/deep-{way}.blend")
    plane(f"deep-{way}", texture(f"tex/deep-{way}.png", "relative"))
    gather(f"deep-{way}")
    save()
for way, other in WAYS, WAYS[::-1]:
    start(f"lib/{way}.blend")
    cloth(f"cloth-{way}")
    for inner in WAYS:
        plane(f"{way}-{inner}", texture(f"tex/{way}-{inner}.png", inner))
    gather(way)
    for name, inner in (f"deep-{way}", other), ("shared", way):
        bpy.data.collections[way].children.link(link(f"lib/{name}.blend", inner, "collections", name))
    save()
start("lib/rig.blend")
plane("rig", texture("tex/rig.png", "relative"))
gather("rig")
save()
start("lib/scripted.blend")
plane("scripted", texture("tex/scripted-lib.png", "relative"))
gather("scripted")
save()
paint("tex/scripted.png")
for name in *WAYS, "scripted", "rig", "shared", "deep-relative", "deep-absolute":
    start(f"later/{name}.blend")
    bpy.ops.mesh.primitive_cube_add(size=5)
    gather(name)
    save()

start("shot/scene.blend")
scene = bpy.context.scene
cloth("cloth")
for way in WAYS:
    show(link(f"lib/{way}.blend", way, "collections", way))
    plane(way, texture(f"tex/{way}.png", way))
    for number in 1001, 1002:
        paint(f"tex/tile-{way}.{number}.png")
    tiled = picture(f"tex/tile-{way}.1001.png", way, "TILED")
    if len(tiled.tiles) < 2:
        tiled.tiles.new(1002)
    for corner in plane(f"tiles-{way}", tiled).data.uv_layers[0].data:
        corner.uv.x *= 2
    for frame in 1, 2, 3:
        paint(f"seq-{way}/s.{frame:04}.png")
    plane(f"sequence-{way}", picture(f"seq-{way}/s.0001.png", way, "SEQUENCE"))
    volume(f"vdb/{way}.vdb", way)
rig = link("lib/rig.blend", "absolute", "collections", "rig")
show(rig)
overridden = rig.override_hierarchy_create(scene, bpy.context.view_layer).objects[0]
overridden.override_library.is_system_override = False
place(overridden)
if rig in scene.collection.children.values():
    scene.collection.children.unlink(rig)
compositor(scene)
bpy.ops.object.camera_add(location=(0, 0, 10))
scene.camera = bpy.context.object
scene.camera.data.type, scene.camera.data.ortho_scale = "ORTHO", 6
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
scene.render.filepath = "//made/{blend_name}-" if IS_NEW else "//made/main-"
if IS_NEW:
    scene.cycles.volume_biased = True  # the other way takes seconds to prepare
edit = bpy.data.scenes.new("edit")
for channel, way in enumerate(WAYS, 1):
    strips(edit.sequence_editor or edit.sequence_editor_create(), way, channel * 2)
for each in scene, edit:
    each.render.resolution_x = each.render.resolution_y = 32
    each.frame_end = 3
save()
