"""Runs inside Blender: the files that the probe names for each frame, and those that a render then writes."""

import json
import os
import sys
from pathlib import Path

import bpy

sys.path.insert(0, os.path.dirname(__file__))
import building as b


def file_output(tree, layers, name, file_format="PNG"):
    node = tree.nodes.new("CompositorNodeOutputFile")
    node.directory, node.file_name = "//out/", name
    node.format.media_type, node.format.file_format = "IMAGE", file_format
    node.file_output_items.new("RGBA", "Image")
    tree.links.new(layers.outputs[0], node.inputs[0])
    return node


def renamed_by_a_handler(scene):
    def rename(scene, *_):
        scene.render.filepath = f"//out/{'early' if scene.frame_current < 3 else 'late'}_#"

    bpy.app.handlers.frame_change_pre.append(rename)


def camera_cut(scene):
    close = bpy.data.objects.new("close/up", scene.camera.data)
    scene.collection.objects.link(close)
    scene.timeline_markers.new("wide", frame=2).camera = scene.camera
    scene.timeline_markers.new("close", frame=3).camera = scene.camera = close
    scene.render.filepath = "//out/{camera_name}/f_#"
    file_output(*b.compositor(scene)[:2], "{camera_name}_")


def effects(scene):
    for name in "first", "second", "off":
        file_output(*b.compositor(scene)[:2], name)
    scene.compositor_effects[2].enable_for_render = False


def nodes_alone(scene):
    tree, layers, _ = b.compositor(scene)
    scene.render.save_output = False
    file_output(tree, layers, "{node_name}_", "AVIF").name = "matte {1}"
    file_output(tree, layers, "bare_#").use_file_extension = False


def avif(scene):
    scene.render.image_settings.file_format = "AVIF"


root, results = Path.cwd(), {}
for build in renamed_by_a_handler, *((camera_cut, effects, nodes_alone, avif) if b.IS_5 else ()):
    main = b.begin(root / build.__name__)
    b.save()
    build(main)
    answer = b.ask()
    bpy.ops.render.render(animation=True)
    results[build.__name__] = answer, [str(path) for path in Path.cwd().glob("out/**/*") if path.is_file()]
if b.IS_5:
    b.begin(root).render.filepath = "//{no_such_name}"
    results["unknown variable"] = b.ask(), []
(root / "results.json").write_text(json.dumps(results))
