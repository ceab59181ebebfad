"""The first frame that EEVEE renders on a real card must not flicker in the movie."""

import subprocess

import numpy as np
import OpenImageIO as oiio
import pytest

from tests.hardware.test_drawing_on_card import blender  # noqa: F401
from tests.hardware.test_real_card import real  # noqa: F401
from tests.render.test_first_frame_in_blender import LISTENER

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(600)]

# The moving square loses its blur only if one that stands still comes first, and has the same material.
SQUARES = """
import bpy, sys
if not (4, 3) <= bpy.app.version < (5, 2):
    sys.exit()
bpy.ops.wm.read_factory_settings(use_empty=True)
scene, glow = bpy.context.scene, bpy.data.materials.new("glow")
scene.render.engine = "BLENDER_EEVEE" + "_NEXT" * (bpy.app.version < (5, 0))
scene.render.resolution_x = scene.render.resolution_y = 64
scene.render.use_motion_blur, scene.eevee.taa_render_samples = True, 1
glow.use_nodes = True
nodes = glow.node_tree.nodes
glow.node_tree.links.new(nodes.new("ShaderNodeEmission").outputs[0], nodes["Material Output"].inputs[0])
bpy.ops.object.camera_add(location=(0, 0, 10))
scene.camera = bpy.context.object
for y in 3, 0:
    bpy.ops.mesh.primitive_plane_add(size=1, location=(0, y, 0))
    bpy.context.object.data.materials.append(glow)
for frame in 0, 4:
    bpy.context.object.location.x = 1.5 * frame - 3
    bpy.context.object.keyframe_insert("location", frame=frame)
bpy.ops.wm.save_as_mainfile(filepath=sys.argv[-1])
"""


def test_a_blenders_first_frame_has_the_motion_blur_of_a_later_one(real, blender, tmp_path):  # noqa: F811
    real.env["XDG_STATE_HOME"] = str(tmp_path)
    scene = tmp_path / "squares.blend"
    subprocess.run([blender, "-b", "--python-expr", SQUARES, "--", scene], check=True)
    if not scene.exists():
        pytest.skip("needs a Blender from 4.3 to 5.1, since others do not have the fault")
    command = [blender, "-b", scene, "--python-expr", LISTENER, "-o"]
    subprocess.run([*command, tmp_path / "alone#", "-e", "2", "-a"], check=True)
    for way in "warm", "cold":
        options = [f"--{way}", "--frames=2", "--retries=0", f"--logs={tmp_path / way}"]
        done = real.command(
            "render", *options, "--", *command, tmp_path / f"{way}#", cwd=tmp_path, timeout=200
        )
        assert done.returncode == 0, done.stderr
        made, later = (oiio.ImageBuf(str(tmp_path / f"{name}2.png")).get_pixels() for name in (way, "alone"))
        assert np.abs(made - later).max() < 1.5 / 255, way
        log = (tmp_path / way / "frame-0002.log").read_text()
        assert (log.count("heard"), log.count("heard Scene 2")) == (1, 1)
