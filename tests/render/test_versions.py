"""A shot whose scene cannot be frozen still ends with one version of it."""

import pytest

from farmd.render.rules.entries import Verdict
from farmd.render.rules.versions import CHANGING, outdated
from tests.render.studio import ending
from tests.shots.night import Night
from tests.support.farm import python
from tests.support.waiting import until

# Writes what the scene says into each picture. Frame 3 waits for the test, and may save the scene again.
RENDERER = """
import os, sys, time
scene, frame = sys.argv[1:]
text = open(scene).read()
open("begun.txt", "a").write(frame + " ")
while frame == "3" and not os.path.exists("go"):
    time.sleep(0.02)
if frame == "3" and os.path.exists("restless") or os.path.exists("saves"):
    open(scene, "w").write(text + "+")
if frame == "2" and os.path.exists("fail"):
    sys.exit("Error: the driver is too old")
open(frame + ".txt", "w").write(text)
"""
OPTIONS = "--frames 1-4 --gpus 1 --retries 0 --output #.txt"
COMMAND = python(RENDERER, "shot.c4d", "{frame}")


@pytest.fixture
def night(farm, tmp_path):
    with Night(farm, tmp_path) as night:
        save(night, "old")
        yield night


def save(night, text):
    (night.folder / "shot.c4d").write_text(text)


def pictures(night):
    return [path.read_text() for path in sorted(night.folder.glob("?.txt"))]


def begun(night):
    path = night.folder / "begun.txt"
    return list(map(int, path.read_text().split())) if path.exists() else []


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["a", "a"], []),  # it changed after the last frame
        (["a", "now", "b"], [0, 2]),
        ([CHANGING], [0]),
        (["a", CHANGING], [0, 1]),
        ([None, "a", "a"], []),  # kept by --resume, or finished by an earlier release
    ],
)
def test_which_frames_are_outdated(versions, expected):
    assert outdated([Verdict(n, version=each) for n, each in enumerate(versions)], "now") == expected


@pytest.mark.slow
def test_a_scene_that_is_saved_in_mid_shot_gives_one_version_and_says_so(night):
    render = night.farm.spawn("render", *OPTIONS.split(), "--", *COMMAND, cwd=night.folder)
    until(lambda: 3 in begun(night))
    save(night, "newer")
    night.touch("go")
    status, said = ending(render)
    assert (status, pictures(night), begun(night)) == (0, ["newer"] * 4, [1, 2, 3, 4, 1, 2, 3]), said
    [shot] = night.farm.get("/shots")
    [warning] = [each for each in shot["warnings"] if "shot.c4d" in each]
    assert ("frames 1-3" in warning, warning in said) == (True, True)


@pytest.mark.slow
def test_a_scene_that_keeps_changing_pauses_the_shot_after_two_passes(night):
    night.touch("go")
    night.touch("restless")
    shot = night.submit_command(OPTIONS, *COMMAND)
    assert "shot.c4d" in night.reaches(shot, state="paused").reason
    assert begun(night).count(3) == 3
    (night.folder / "restless").unlink()
    night.shots("resume", shot)
    night.shots("wait", shot)
    assert pictures(night) == ["old+++"] * 4


@pytest.mark.slow
def test_a_command_that_saves_its_own_scene_is_not_rendered_for_ever(night):
    night.touch("saves")
    options = OPTIONS.replace("1-4", "1")
    shot = night.submit_command(options, *COMMAND)
    night.reaches(shot, state="paused")
    night.shots("resume", shot)
    night.shots("wait", shot, status=2)
    night.shots("wait", night.submit_command(f"{options} --resume", *COMMAND))
    assert begun(night) == [1] * 4


@pytest.mark.slow
def test_a_warm_program_that_saves_its_scene_as_it_loads_is_not_started_for_ever(night):
    code = "import farmd\nopen('shot.c4d', 'a').write('+')\nfor _ in farmd.frames(): pass"
    options = ["--warm", "--frames", "1", "--retries", "0"]
    result = night.farm.command("render", *options, "--", *python(code, "shot.c4d"), cwd=night.folder)
    assert (result.returncode, "during every load" in result.stderr) == (1, True), result.stderr


@pytest.mark.slow
def test_a_redo_of_a_range_renders_only_that_and_a_plain_one_restores_one_version(night):
    night.touch("fail")
    shot = night.submit_command(OPTIONS, *COMMAND)
    until(lambda: 3 in begun(night))
    night.shots("cancel", shot)
    assert "the driver is too old" in night.shots("show", shot)
    assert "too old" not in night.farm.http.get(f"/shots/{shot}/frames").text
    save(night, "newer")
    night.touch("go")
    (night.folder / "fail").unlink()
    night.shots("redo", shot, "4")
    night.shots("wait", shot, status=143)
    assert (begun(night), pictures(night)) == ([1, 2, 3, 4], ["old", "newer"])
    assert list(night.json("show", shot)["frames_by_scene"].values()) == [[1], [4]]

    night.shots("redo", shot)
    night.shots("wait", shot)
    assert (sorted(begun(night)[4:]), pictures(night)) == ([1, 2, 3], ["newer"] * 4)
