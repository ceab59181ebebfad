"""No picture is destroyed, and none is adopted by accident."""

import os
import re
import shutil
import time

import pytest

from farmd.render.undo import aside
from tests.render.painter import picture
from tests.render.studio import PAINTER, ending
from tests.shots.night import Night
from tests.support.movies import played
from tests.support.needs import program
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def farm(used_farm):
    return used_farm


def finals(studio, *frames):
    studio.picture(0).parent.mkdir(exist_ok=True)
    for frame in frames:
        studio.picture(frame).write_bytes(picture(-frame))
    return pictures(studio, *frames)


def pictures(studio, *frames):
    return [studio.picture(frame).read_bytes() for frame in frames]


def undo_id(said):
    return re.search(r"farmd shots undo (\w+)", said)[1]


def undo(studio, shot, status=0):
    result = studio.farm.command("shots", "undo", shot)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_one_undo_covers_a_render_that_was_killed_and_resumed(studio):
    old, options = finals(studio, 1, 2, 3), "--frames 1-3 --gpus 1 --label beach"
    studio.plan(f2=["late"])
    render = studio.farm.spawn(*studio.paint_line(options), cwd=studio.folder)
    until(lambda: (studio.folder / "late").exists() and studio.done == "1")
    assert "is rendering" in undo(studio, "beach", status=2)
    unjudged = pictures(studio, 2)
    render.kill()
    until(lambda: not studio.farm.leases())
    studio.painted()
    said = studio.paint(options).stderr
    assert studio.painted() == [2, 3], said
    new = pictures(studio, 1, 2, 3)
    assert [each.read_bytes() for each in studio.folder.glob(f"out/{aside.NAME}/*/failed/*")] == unjudged
    said = undo(studio, undo_id(said))
    assert (pictures(studio, 1, 2, 3), "brought back 3 files" in said) == (old, True)
    assert "nothing to bring back" in undo(studio, "beach", status=2)
    undo(studio, undo_id(said))
    assert pictures(studio, 1, 2, 3) == new


def test_a_failed_tries_whole_picture_is_never_kept(studio):
    old = finals(studio, 2)
    studio.plan(f1=["regret"], f2=["regret"])
    result = studio.paint("--frames 1-2 --retries 0")
    assert (result.returncode, studio.picture(1).exists(), pictures(studio, 2)) == (1, False, old)
    assert (studio.folder / re.search(r"is kept as (.*)", result.stderr)[1]).is_file()
    shutil.rmtree(studio.folder / "farmd-logs")
    studio.painted()
    assert (studio.paint("--frames 1-2 --skip-existing").returncode, studio.painted()) == (0, [1])


def test_a_resumed_shot_renders_what_another_replaced_and_undo_brings_that_back(farm, tmp_path):
    with Night(farm, tmp_path) as night:
        night.plan(f3=["hold"])
        shot = night.submit_painter("--frames 1-3 --gpus 1")
        until(lambda: night.summary(shot).frames_done == 2)
        assert "has not ended" in night.shots("undo", shot, status=2)
        night.shots("cancel", shot)
        others = finals(night, 1)  # of the same size
        os.replace(shutil.copyfile(night.picture(2), tmp_path / "copy"), night.picture(2))
        night.painted()
        night.touch("go")
        night.shots("resume", shot)
        assert f"farmd shots undo {shot}" in night.shots("wait", shot)
        assert night.painted() == [1, 3]
        night.shots("undo", shot)
        assert pictures(night, 1) == others
        assert "pictures of frame 1 have been changed" in night.shots("show", shot)


def test_a_picture_that_is_replaced_during_the_shot_is_rendered_again(studio):
    studio.plan(f2=["hold"])
    render = studio.farm.spawn(*studio.paint_line("--frames 1-2"), cwd=studio.folder)
    until(lambda: studio.done == "1")
    other = finals(studio, 1)
    studio.touch("go")
    assert (ending(render)[0], studio.painted(), pictures(studio, 1) != other) == (0, [1, 1, 2], True)


def test_another_machines_files_are_left_alone_unless_they_are_abandoned(studio):
    finals(studio)
    for frame, data in {1: b"", 2: picture(2)[:99], 3: b"", 4: picture(4)[:99]}.items():
        studio.picture(frame).write_bytes(data)
    os.utime(studio.picture(4), (0, time.time() - 3600))
    studio.plan(f5=["hold"])
    line = studio.paint_line("--frames 1-6 --skip-existing --gpus 1")
    render = studio.farm.spawn(*line, cwd=studio.folder)
    until((studio.folder / "tries-5").exists)
    arrived = finals(studio, 1, 2, 6)
    studio.touch("go")
    status, said = ending(render)
    assert (status, studio.painted(), studio.done) == (1, [4, 5], "1-2,4-6"), said
    assert (pictures(studio, 1, 2, 6, 3), "delete that file" in said) == ([*arrived, b""], True)


def test_two_shots_take_turns_at_one_file(studio):
    studio.plan(f1=["late"])
    first = studio.farm.spawn(*studio.paint_line("--frames 1"), cwd=studio.folder)
    until((studio.folder / "late").exists)
    firsts = pictures(studio, 1)
    second = studio.farm.spawn(*studio.paint_line("--frames 1", "other"), cwd=studio.folder)
    assert any("waits for another shot" in line for line in second.stderr)
    studio.touch("go")
    ending(first)
    status, said = ending(second)
    assert (status, firsts != pictures(studio, 1)) == (0, True), said
    assert firsts[0] in [each.read_bytes() for each in studio.folder.glob("out/.*/*/replaced*/*")]


@pytest.mark.parametrize("names", [0, 2])
def test_a_command_may_read_the_file_that_it_replaces(studio, names):
    old = finals(studio, 1, 2, 3)
    code = "import sys; p = f'out/f.{int(sys.argv[1]):04}.png'; d = open(p, 'rb').read(); "
    code += "open(p, 'wb').write(d + b'!')"
    line = ["render", "--frames", "1-3", "--output", "out/f.####.png", "--retries", str(int(not names)), "--"]
    command = [PAINTER[0], "-c", code, "{frame}", *["out/f.{frame:04}.png"] * names]
    result = studio.farm.command(*line, *command, cwd=studio.folder)
    assert (result.returncode, pictures(studio, 1, 2, 3)) == (0, [each + b"!" for each in old]), result.stderr
    undo(studio, undo_id(result.stderr))
    assert pictures(studio, 1, 2, 3) == old


def test_one_new_frame_goes_into_the_whole_movie(studio):
    program("ffmpeg")
    finals(studio, 5)
    assert studio.paint("--frames 1-4 --movie m.mp4").returncode == 0
    first, before = (movie := studio.folder / "m.mp4").read_bytes(), played(movie)[1]
    said = studio.paint("--frames 3 --movie m.mp4").stderr
    changed = [abs(new - old).mean() > 30 for new, old in zip(played(movie)[1], before, strict=True)]
    assert changed == [False, False, True, False], said
    undo(studio, undo_id(said))
    assert movie.read_bytes() == first
    movie.write_bytes(first.replace(b"farmd frames", b"other frames"))  # as from 1.1.0
    studio.paint("--frames 3 --movie m.mp4")
    assert len(played(movie)[1]) == 5
