"""The draft that a real Blender renders before a frame that may need new shaders."""

import os
import subprocess

import OpenImageIO as oiio
import pytest

from farmd.assets import package_path
from farmd.profiles.scripts import script_text
from tests.support.blender import each_blender  # noqa: F401

LISTENER = """
import bpy
def hear(scene, *_):
    print("heard", scene.name, scene.frame_current, flush=True)
bpy.app.handlers.render_pre.append(hear)
"""
# Mesa takes most of a minute to compile EEVEE's shaders, so Workbench stands in.
ALWAYS_DRAFT = """
def needs_draft(home):
    print("asked", flush=True)
    return True
render = bpy.context.scene.render
render.engine, bpy.context.scene.display.render_aa = "BLENDER_WORKBENCH", "OFF"
render.resolution_x = render.resolution_y = 32
bpy.app.handlers.render_write.append(lambda *_: print("scenes:", len(bpy.data.scenes), flush=True))
"""
ON_A_DESKTOP = """
import bpy, os, sys
os.environ["WAYLAND_DISPLAY"] = "desktop"
render = bpy.context.scene.render
render.engine, bpy.context.scene.display.render_aa = "BLENDER_WORKBENCH", "OFF"
render.resolution_x = render.resolution_y = 32
cube = bpy.data.objects["Cube"]
def draw(scene, *_):
    print("drawn", scene.frame_current, "on", os.environ["WAYLAND_DISPLAY"] or "none", file=sys.stderr)
draw.chooses_card = True
bpy.app.handlers.render_pre.append(draw)
"""
BRINGS_A_MATERIAL = """
__name__, render.use_motion_blur, shown = "addon", True, [None]
def show(scene, *_):
    shown[0] = scene.frame_current
def tell(scene, *_):
    print("drawn with the objects of", shown[0], file=sys.stderr)
tell.chooses_card = True
bpy.app.handlers.frame_change_pre.append(show)
bpy.app.handlers.render_pre.append(tell)
"""
IN_A_STRIP = """
print("heard that it needs a draft:", bpy.app.version < (5, 2), flush=True)
shot = bpy.context.scene.copy()
shot.render.use_motion_blur = True
cube.keyframe_insert("hide_render")
editor = bpy.context.scene.sequence_editor_create()
(editor.strips if hasattr(editor, "strips") else editor.sequences).new_scene("shot", shot, 1, -9)
"""


def script_named(name):
    return script_text(package_path("renderers", "blender", "scripts", f"{name}.py"))


def test_the_draft_is_made_once_and_leaves_no_trace(each_blender, tmp_path):  # noqa: F811
    script = script_named("cold_draft")
    command = [each_blender, "-b", "--python-expr", script + ALWAYS_DRAFT + LISTENER, "-o", tmp_path / "#"]
    said = subprocess.check_output([*command, "-f", "2", "-f", "3"], text=True)
    assert [
        line for line in said.splitlines() if line.startswith(("asked", "heard", "scenes", "Fra:1 "))
    ] == [
        *("asked", "heard Scene 2", "scenes: 1"),
        *("heard Scene 3", "scenes: 1"),
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2.png", "3.png"]
    assert oiio.ImageBuf(str(tmp_path / "2.png")).spec().width == 32


def warm_events(blender, folder, frames, change="", in_every_version=True, **env):
    """Workbench stands in for an EEVEE that has the fault."""
    warm = script_named("warm").replace('startswith("BLENDER_EEVEE")', 'startswith("BLENDER_WORKBENCH")')
    warm = warm.replace("(4, 3) <= ", "").replace("< (5, 2)", "< (99,)" if in_every_version else "< (5, 2)")
    command = [blender, "-b", "-o", folder / "#"]
    for script in script_named("no_desktop"), ON_A_DESKTOP + LISTENER + change, warm:
        command += ["--python-expr", script]
    given = {"input": "".join(f"{frame}\n" for frame in frames), "env": os.environ | env}
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, **given)
    assert {path.name for path in folder.iterdir()} == {f"{frame}.png" for frame in frames}
    return [line for line in said.splitlines() if line.startswith(("drawn", "heard", "FARMD_"))]


@pytest.mark.parametrize("env", [{}, {"FARMD_RENDERED_FRAME": "7"}])
def test_a_renderer_that_joins_others_compiles_before_it_takes_a_frame(each_blender, env, tmp_path):  # noqa: F811
    assert warm_events(each_blender, tmp_path, [9], **env) == [
        *["drawn 7 on none"] * len(env),
        *("FARMD_READY", "drawn 9 on none", "heard Scene 9", "FARMD_READY"),
    ]


@pytest.mark.parametrize(
    ("change", "drafts"),
    [
        ("cube.keyframe_insert('location')", [1]),
        ("cube.keyframe_insert('hide_render')", [1, 5]),
        ("cube.modifiers.new('scatter', 'NODES')", [1, 5]),
        (
            "bpy.context.scene.world.node_tree.nodes['Background'].inputs[1].driver_add('default_value')",
            [1, 5],
        ),
        ("bpy.ops.object.text_add(); bpy.context.object.data.keyframe_insert('extrude')", [1, 5]),
    ],
)
def test_a_jump_gets_a_draft_if_the_frame_may_bring_a_new_material(each_blender, change, drafts, tmp_path):  # noqa: F811
    change = f"render.use_motion_blur = True\n{change}"
    events = warm_events(each_blender, tmp_path, [1, 2, 5], change)
    assert [frame for frame in (1, 2, 5) if events.count(f"drawn {frame} on none") == 2] == drafts


def test_a_draft_has_what_an_addon_brings_into_its_frame(each_blender, tmp_path):  # noqa: F811
    events = warm_events(each_blender, tmp_path, [1, 5], BRINGS_A_MATERIAL)
    assert events.count("drawn with the objects of 5") == 2


def test_a_strips_scene_is_drafted_at_its_own_frame_where_blender_needs_it(each_blender, tmp_path):  # noqa: F811
    events = warm_events(
        each_blender, tmp_path, [1, 5], IN_A_STRIP, in_every_version=False, FARMD_RENDERED_FRAME="2"
    )
    assert events.count("drawn 15 on none") == 1 + ("heard that it needs a draft: True" in events)


def test_a_joining_renderers_draft_keeps_off_other_cards(each_blender, tmp_path):  # noqa: F811
    with pytest.raises(subprocess.CalledProcessError) as stop:
        warm_events(each_blender, tmp_path, [9], script_named("no_drawing"), FARMD_RENDERED_FRAME="7")
    assert (stop.value.returncode, "drawn" in stop.value.output) == (69, False)
