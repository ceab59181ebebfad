"""Real Blenders render a frozen copy as they rendered the originals, whatever has become of those."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import OpenImageIO
import pytest

from farmd.render import frozen
from farmd.render.scene.launch import launch_for
from farmd.render.scene.planning import ask_again
from tests.render.frozen.project import spec_of
from tests.support.blender import each_blender  # noqa: F401
from tests.support.needs import program

BUILDER = Path(__file__).parents[1] / "programs/frozen_scene.py"
SMOKE = """
import bpy, os
bpy.ops.object.quick_smoke()
domain = bpy.context.object.modifiers[0].domain_settings
domain.resolution_max, domain.cache_frame_end, domain.cache_type = 12, 2, "ALL"
domain.cache_directory = os.getcwd()
bpy.ops.fluid.bake_all()
"""
ADDING = """
import bpy
with bpy.data.libraries.load({art!r} + "/lib/scripted.blend", link=True) as (_, wanted):
    wanted.collections = ["scripted"]
bpy.context.scene.collection.children.link(wanted.collections[0])
bpy.data.images["absolute.png"].filepath = {art!r} + "/tex/scripted.png"
"""
SCRIPT = """
import bpy, os
beside = os.path.dirname(bpy.data.filepath)
name = open(os.path.join(beside, "settings/name.txt")).read()
os.makedirs(os.path.join(beside, "made"), exist_ok=True)
open(bpy.path.abspath("//made/note.txt"), "w").write(name)
edit = bpy.data.scenes["edit"]
edit.render.filepath = os.path.join(beside, "made", name)
edit.render.use_stamp = edit.render.use_stamp_filename = True
edit.render.resolution_x = 1200
for field in "date", "time", "render_time", "frame", "camera", "scene", "memory":
    setattr(edit.render, "use_stamp_" + field, False)
bpy.ops.render.render(write_still=True, scene="edit")
with bpy.context.temp_override(scene=edit, view_layer=edit.view_layers[0]):
    bpy.ops.sound.mixdown(filepath=bpy.path.abspath("//made/mix.wav"), container="WAV", codec="PCM")
bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath("../saved.blend"), copy=True, compress=False)
"""


def run(argv, folder, env=(), stdin=""):
    env = {**os.environ, **dict(env), "HOME": str(folder), "PWD": str(folder)}
    done = subprocess.run(argv, cwd=folder, env=env, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """A volume's file. The bpy wheel cannot run a fluid simulation."""
    folder = tmp_path_factory.mktemp("smoke")
    run([program("blender"), "-b", "--python-expr", SMOKE], folder)
    return max(folder.glob("data/*.vdb")).read_bytes()


def take_made(folder):
    found = {}
    for path in filter(Path.is_file, (folder / "made").rglob("*")):
        pixels = path.suffix == ".png" and OpenImageIO.ImageBuf(str(path)).get_pixels().tobytes()
        found[str(path.relative_to(folder))] = pixels or path.read_bytes()
    shutil.rmtree(folder / "made")
    return found


def differing(one, other):
    return sorted(name for name in one | other if one.get(name) != other.get(name))


def pictures(made):
    return {name: data for name, data in made.items() if name.endswith(".png")}


def test_the_copy_renders_as_the_originals_did(each_blender, project, smoke):  # noqa: F811
    art, shot = project.folder, project.scene.parent
    project.write("smoke.vdb", smoke)
    run([each_blender, "-b", "--python-exit-code", "1", "-P", BUILDER], art)
    project.write("shot/settings/name.txt", b"edited")
    script = project.write("shot/script.py", SCRIPT.encode())
    adding = "-P", str(project.write("adding.py", ADDING.format(art=str(art)).encode()))
    env = {**os.environ, "PWD": str(shot)}
    asking = spec_of(project.scene, "a", *adding, "-a", program=each_blender, env=env)
    inputs = [*ask_again(asking, [1, 2, 3], print).inputs, str(script)]
    spec = spec_of(project.scene, "a", *adding, "-P", script.name, "-a", program=each_blender)
    spec = spec._replace(scene=frozen.freeze(spec, inputs, time.time(), pytest.fail))
    run(spec.argv, shot)
    expected = take_made(shot)
    assert len(set(pictures(expected).values())) == 10

    for library in (art / "later").iterdir():
        shutil.copyfile(library, art / "lib" / library.name)
    for path in inputs:
        if not path.startswith(str(art / "lib")) or "blendcache" in path:
            Path(path).write_bytes(b"changed")
    launch = launch_for(spec, [1, 2, 3])
    run(launch.command.for_chunk(range(1, 4)), shot, launch.prepared.env)
    assert {str(path.relative_to(shot)) for path in shot.rglob("made/**/*.png")} == set(pictures(expected))
    assert frozen.bring_back(spec.scene.frozen) == []
    assert differing(take_made(shot), expected) == []
    assert b"farmd/frozen/copies" not in (art / "saved.blend").read_bytes().replace(
        frozen.in_copy(spec.scene.frozen, str(shot)).encode(), b""
    )

    for path in set(inputs) - {str(art / "lib/scripted.blend")}:  # which a script opens by its real path
        os.remove(path)
    launch = launch_for(spec._replace(warm=True), [1, 2, 3])
    run(launch.warm.argv, shot, {**launch.prepared.env, **launch.warm.env}, stdin="3\n1\n2\n")
    frozen.release("a")
    assert differing(take_made(shot), expected) == []
