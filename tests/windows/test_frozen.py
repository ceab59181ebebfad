"""Freezing with drive letters, read-only files, open files, and no right to make links."""

import os
import subprocess
import sys

from farmd.render import frozen
from farmd.render.frozen import reading
from farmd.render.scene.launch import launch_for
from tests.render.frozen.project import Project, spec_of

# Stands in for Blender: it finds an absolute path's copy with Blender's own script.
STAND_IN = """
import os, runpy, sys
paths = runpy.run_path("farmd/renderers/blender/scripts/copy_paths.py")
scene, texture = next(word for word in sys.argv if word.endswith(".blend")), sys.argv[-1]
beside = os.path.dirname(scene)
assert paths["is_frozen"](paths["in_copy"](texture))
assert paths["outside_copy"](paths["in_copy"](texture)) == texture
names = scene, paths["in_copy"](texture), beside + "/../wood.png", beside + "/data/name.txt"
with open(beside + "/data/read.txt", "w") as file:
    file.write(" ".join(open(name).read() for name in names))
"""


def test_a_stand_in_renders_the_frozen_copy(tmp_path, monkeypatch):
    for name in "LOCALAPPDATA", "XDG_STATE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "état"))
    monkeypatch.setattr(reading, "QUIET_S", 0)
    monkeypatch.setattr(reading, "PATIENCE_S", 0)
    project = Project(tmp_path / "art")
    wood, name = project.write("wood.png", b"wood"), project.write("shot/data/name.txt", b"beside")
    with open(busy := project.write("busy.png", b"half"), "ab"):
        facts = project.freeze("a", wood, busy)
    assert facts.watched == (str(busy),)
    assert project.freeze("b", wood, busy).watched == ()
    frozen.release("b")
    project.scene.unlink()
    wood.write_bytes(b"repainted")

    launch = launch_for(spec_of(project.scene, "a", "-a", env=dict(os.environ))._replace(scene=facts), [1])
    words = launch.command.for_chunk(range(1, 2))[1:]
    subprocess.run([sys.executable, "-c", STAND_IN, *words, wood], env=launch.prepared.env, check=True)
    assert (frozen.bring_back(facts.frozen), frozen.check(facts.frozen)) == ([], [])
    assert name.with_name("read.txt").read_bytes() == b"scene wood wood beside"
    frozen.release("a")
    assert (project.stored(), project.copies(), name.read_bytes()) == ([], [], b"beside")
    if sys.platform == "win32":
        assert frozen.in_copy("F:\\0", "//nas/art/a/../b.png") == "F:\\0\\UNC\\NAS\\ART\\b.png"
