"""Commands that name their output, with a stand-in for the renderer, and commands with several scenes."""

import sys

import pytest

from farmd.protocol import UsageError
from farmd.render.scene.command import FrameCommand
from tests.render.painter import picture
from tests.support.planning import profile_of

WRITER = """
import os, shutil, sys
if sys.argv[1] == '1':
    path = sys.argv[2].replace('N', '0001')
    os.makedirs(os.path.dirname(path), exist_ok=True)
    shutil.copy('whole.png', path)
"""


@pytest.mark.parametrize(
    ("renderer", "flags", "written"),
    [
        ("cinema4d", ["-oimage", "out/$take/shot"], "out/main/shotN.png"),
        ("redshift", ["-oip", "out"], "out/beauty.N.png"),
    ],
)
def test_a_try_that_writes_nothing_where_the_command_says_fails(studio, renderer, flags, written):
    (studio.folder / "whole.png").write_bytes(picture(1))
    old = studio.folder / written.replace("N", "0002")
    old.parent.mkdir(parents=True)
    old.write_bytes(picture(2))
    command = [sys.executable, "-c", WRITER, "{frame}", written, *flags]
    options = ["--frames=1-2", "--retries=0", "--renderer", renderer]
    result = studio.farm.command("render", *options, "--", *command, cwd=studio.folder)
    assert (result.returncode, "wrote nothing" in result.stderr) == (1, True), result.stderr
    rows = {row["frame"]: (row["outcome"], row["checked"]) for row in studio.farm.get("/history")}
    assert rows == {"1": ("finished", True), "2": ("failed", False)}


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("Commandline -render a.c4d -frame {frame} -oimage out/v2/shot_{frame}.png", "out/v2/shot_"),
        ("vray -sceneFile=a.vrscene -imgFile=out/a.0001.exr", "out/a"),
        ("husk a.usd -o out/a.$F4.exr", "out/a."),
        ("husk a.usd -o $JOB/a.exr", None),
    ],
)
def test_only_the_start_of_a_named_path_is_trusted(command, start):
    assert FrameCommand(profile_of(command), command.split()).output_starts() == [start] * bool(start)


def test_several_scenes_are_refused_with_the_right_form():
    with pytest.raises(
        UsageError, match=r'for scene in \*.blend; do farmd submit -- blender -b "\$scene" -a; done'
    ):
        FrameCommand(profile_of("blender"), ["blender", "-b", "a.blend", "b.blend", "-a"])
    assert FrameCommand(
        profile_of("blender"), ["blender", "-b", "a.blend", "-o", "b.blend", "-a"]
    ).takes_frames
