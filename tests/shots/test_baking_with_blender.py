"""A shot bakes its cloth before its first frame."""

import subprocess

import OpenImageIO
import pytest

from tests.render.studio import is_gone
from tests.support.blender import ON_CPU
from tests.support.needs import program
from tests.support.waiting import until

SCENES = """
import bpy, os
s = bpy.context.scene
s.render.engine, s.cycles.samples, s.cycles.use_denoising = 'CYCLES', 1, False
s.render.resolution_x = s.render.resolution_y = 24
s.frame_end, s.gravity.z = 6, -70
s.objects['Cube'].modifiers.new('Cloth', 'CLOTH').point_cache.frame_end = 6
for name in 'raw', 'baked':
    s.render.filepath = f'//{name}/#'
    bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath(name + '.blend'))
    bpy.ops.ptcache.bake_all(bake=True)
"""
# A start-up script. It holds the bake at its fourth frame while there is a file named `hold`.
HOLD = """
import bpy, os, time
@bpy.app.handlers.persistent
def hold(scene, *_):
    while 'FARMD_BAKED' in os.environ and scene.frame_current == 4 and os.path.exists('hold'):
        open(f'{os.getpid()}.pid', 'w').close()
        time.sleep(0.05)
def register():
    bpy.app.handlers.frame_change_pre.append(hold)
"""


@pytest.fixture
def blender(shared_night):
    command = [program("blender"), "-b"]
    making = [*command, "--python-expr", SCENES, "baked.blend", "-a"]
    subprocess.run(
        making, cwd=shared_night.folder, env=shared_night.farm.env, check=True, capture_output=True
    )
    return [*command, "raw.blend", *ON_CPU]


def pictures(folder):
    return [OpenImageIO.ImageBuf(str(folder / f"{frame}.png")).get_pixels().tobytes() for frame in (3, 6)]


def test_render_gives_the_frames_of_the_baked_scene(shared_night, blender):
    farm, folder = shared_night.farm, shared_night.folder
    done = farm.command("render", "--frames", "6,3", "--", *blender, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert pictures(folder / "raw") == pictures(folder / "baked")
    assert len(set(pictures(folder / "raw"))) == 2

    done = farm.command("render", "--", *blender, cwd=folder, env={"FARMD_FROZEN_GIB": "0.00001"})
    assert done.returncode == 2, done.stderr
    assert "--accept unbaked" in done.stderr


def held_in_mid_bake(night, command):
    """The shot's id, and the file that names its baking process."""
    (night.folder / "scripts/startup").mkdir(parents=True)
    (night.folder / "scripts/startup/hold.py").write_text(HOLD)
    night.touch("hold")
    env = {"BLENDER_USER_SCRIPTS": str(night.folder / "scripts")}
    shot = night.submit_command("--frames 6,3", *command, env=env)
    return shot, until(lambda: list(night.folder.glob("*.pid")), "the bake", 90)[0]


def test_a_watched_file_that_changes_under_the_bake_has_it_made_again(shared_night, blender):
    night, gravity = shared_night, shared_night.folder / "gravity.txt"
    script = "import bpy; bpy.context.scene.gravity.z = float(open('gravity.txt').read())"
    gravity.write_text("-5")
    shot, _ = held_in_mid_bake(night, [*blender[:3], "--python-expr", script, *ON_CPU])
    gravity.write_text("-70")
    (night.folder / "hold").unlink()
    night.shots("wait", shot)
    assert pictures(night.folder / "raw") == pictures(night.folder / "baked")


def test_a_cancel_ends_the_bake_and_a_resume_bakes_again(shared_night, blender):
    night, folder = shared_night, shared_night.folder
    shot, note = held_in_mid_bake(night, blender)
    until(lambda: "%" in (night.summary(shot).reason or ""), "the bake's progress")
    assert "Cloth on Cube" in night.summary(shot).reason
    assert night.farm.leases() == []

    night.shots("cancel", shot)
    night.reaches(shot, state="cancelled")
    until(lambda: is_gone(int(note.stem)), "the bake to end")
    assert not list(folder.glob("raw/*"))

    (folder / "hold").unlink()
    night.shots("resume", shot)
    night.reaches(shot, state="done")
    assert pictures(folder / "raw") == pictures(folder / "baked")
