"""Real Blenders render an unbaked scene as `blender -a` renders it once the artist has baked and saved it."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy
import OpenImageIO
import pytest

from farmd.profiles.scripts import script_text
from farmd.render import baking, frozen
from farmd.render.frozen import reading
from farmd.render.scene.launch import launch_for
from tests.render.frozen.project import spec_of
from tests.support.blender import each_blender  # noqa: F401

BUILDER = Path(__file__).parents[1] / "programs/simulated_scenes.py"
SIMULATIONS = Path(baking.__file__).parents[1] / "renderers/blender/scripts/simulations.py"
TILE_PX, FRAMES = 24, (7, 4)
ADD_CLOTH = """
import bpy
flag = bpy.data.objects["Grid"]
flag.location.z += 1
flag.modifiers.new("Cloth", "CLOTH").point_cache.frame_end = 8
"""


class Studio:
    def __init__(self, blender, folder):
        self.blender, self.folder = blender, folder
        self.env = {name: text for name, text in os.environ.items() if name != "PWD"} | {"HOME": str(folder)}
        self.run([blender, "-b", "--python-exit-code", "1", "-P", BUILDER])

    def run(self, argv, env=None, stdin="", within=""):
        options = {"cwd": self.folder / within, "env": env or self.env, "input": stdin}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        assert "Traceback" not in done.stdout + done.stderr, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def take(self, folder, frames=FRAMES):
        """The pixels, by tile."""
        paths = [self.folder / folder / f"{frame}.png" for frame in frames]
        pixels = numpy.array([OpenImageIO.ImageBuf(str(path)).get_pixels() for path in paths])
        for path in paths:
            path.unlink()
        return numpy.split(pixels, pixels.shape[2] // TILE_PX, axis=2)

    def alone(self, scene, *arguments):
        self.run([self.blender, "-b", scene, *arguments])
        return self.take(Path(scene).parent / "out")

    def baked_by_farmd(self, name, *arguments):
        raw = self.folder / "raw"
        spec = spec_of(raw / name, name, *arguments, "-a", program=self.blender, env=self.env)
        spec = spec._replace(logs=str(self.folder / "logs"), frames="1-8")
        facts = frozen.freeze(spec, [str(path) for path in raw.glob("*.blend")], time.time(), pytest.fail)
        spec, self.progress = spec._replace(scene=facts._replace(bakes=("all",), has_own_range=True)), []
        baking.bake(spec, self.progress.append, bool)
        return spec

    def cold(self, spec):
        launch = launch_for(spec, FRAMES)
        for frame in FRAMES:
            self.run(launch.command.for_chunk(range(frame, frame + 1)), launch.prepared.env, within="raw")
        return self.take("raw/out")

    def warm(self, spec):
        launch = launch_for(spec._replace(warm=True), FRAMES)
        env = {**launch.prepared.env, **launch.warm.env}
        self.run(launch.warm.argv, env, "".join(f"{frame}\n" for frame in FRAMES), within="raw")
        return self.take("raw/out")

    def ask(self, scene, *arguments):
        script = script_text(str(SIMULATIONS)) + "\nprint('ANSWER', json.dumps([to_bake(), unbakeable()]))"
        flags = ["--python-exit-code", "1", "--python-expr", f"import json\n{script}"]
        output = self.run([self.blender, "-b", scene, *arguments, *flags])
        return json.loads(output.partition("ANSWER")[2].splitlines()[0])

    def artists_files(self):
        paths = (path for path in (self.folder / "raw").rglob("*") if path.name != "out")
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.fixture(scope="module")
def studio(each_blender, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("studio")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        patch.setattr(reading, "QUIET_S", 0)
        yield Studio(each_blender, folder)


def differing(one, other):
    return [at for at, pair in enumerate(zip(one, other, strict=True)) if not numpy.array_equal(*pair)]


def test_each_kind_in_each_place_renders_as_if_the_artist_had_baked_it(studio):
    tiles = json.loads((studio.folder / "tiles.json").read_text())
    unbaked = [name for name, needs_bake in tiles if needs_bake]
    expected, before = studio.alone("baked/row.blend", "-a"), studio.artists_files()

    spec = studio.baked_by_farmd("row.blend")
    assert studio.progress == sorted(studio.progress)
    assert 0.8 < studio.progress[-1] <= 1
    assert [tiles[at][0] for at in differing(studio.cold(spec), expected)] == []
    assert [tiles[at][0] for at in differing(studio.warm(spec), expected)] == []
    assert frozen.check(spec.scene.frozen) == frozen.bring_back(spec.scene.frozen) == []
    assert studio.artists_files() == before

    spoiled = differing(studio.alone("raw/row.blend", "-f", "7,4"), expected)
    assert [tiles[at][0] for at in spoiled] == unbaked
    names, problems = studio.ask("raw/row.blend")
    found = {name.partition(" on ")[2] or "rigid_body in_view" for name in names}
    assert (found, problems) == (set(unbaked), [])
    assert studio.ask("baked/row.blend") == [[], []]


def test_a_strips_scene_and_its_sets_rigid_bodies_are_baked(studio):
    expected = studio.alone("baked/edit.blend", "-S", "edit", "-a")
    assert differing(studio.warm(studio.baked_by_farmd("edit.blend", "-S", "edit")), expected) == []
    assert differing(studio.alone("raw/edit.blend", "-S", "edit", "-f", "7,4"), expected) == [0, 1]


def test_a_simulation_that_the_commands_script_adds_is_baked_and_added_once(studio):
    expected, script = studio.alone("baked/plain.blend", "-a"), ["--python-expr", ADD_CLOTH]
    assert differing(studio.cold(studio.baked_by_farmd("plain.blend", *script)), expected) == []
    assert differing(studio.alone("raw/plain.blend", *script, "-f", "7,4"), expected) == [0]


def test_an_unbaked_fluid_cannot_be_baked(studio):
    names, (problem,) = studio.ask("raw/smoke.blend")
    assert names == []
    assert "Cube" in problem
