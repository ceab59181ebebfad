"""The movie and the user's command at a shot's end, with the real ffmpeg."""

import json
import os
import signal
import subprocess

import numpy as np
import OpenImageIO as oiio
import pytest

from farmd.cli.render import parse_shot
from farmd.protocol import UsageError
from farmd.render.parent.ending import Endings
from farmd.render.parent.events import FrameReport, FrameState, Listener, ShotState, ShotStatus
from farmd.render.pictures import movie
from farmd.render.rules.ranges import parse_frames
from tests.render.studio import Studio, ending
from tests.render.test_engine import night  # noqa: F401
from tests.support.blender import ON_CPU, each_blender, small_scene  # noqa: F401
from tests.support.chat import Chat
from tests.support.needs import program
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def played(path):
    """The movie's frame rate, and its pictures as a player would show them."""
    asked = [program("ffprobe"), "-v", "error", "-show_streams", "-of", "json", f"file:{path}"]
    [stream] = json.loads(subprocess.check_output(asked))["streams"]
    decode = ["ffmpeg", "-v", "error", "-i", f"file:{path}", "-sws_flags", "accurate_rnd+full_chroma_int"]
    pixels = np.frombuffer(
        subprocess.check_output([*decode, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]), "u1"
    )
    return stream["r_frame_rate"], pixels.reshape(-1, stream["height"], stream["width"], 3).astype(int)


def flat(path, colour, size=(16, 16)):
    assert oiio.ImageBuf(np.full((*size, 3), colour, "uint8")).write(str(path))
    return str(path)


def make(path, pictures, fps=24, env=os.environ):
    program("ffmpeg")
    return movie.make(movie.Request(str(path), fps, list(enumerate(pictures, -1)), dict(env), "key"))


@pytest.mark.parametrize(
    ("name", "size", "shown", "fps", "rate"),
    [
        ("-a: 100%d 'é' [1].MP4", (17, 33), (18, 34), 23.976022, "24000/1001"),
        ("new/a.mov", (1, 1), (2, 2), 25, "25/1"),
        ("a.webm", (16, 16), (16, 16), 12.5, "25/2"),
        ("a.mkv", (20, 20_480), (16, 16_384), 29.97, "30000/1001"),
    ],
)
def test_a_movie_keeps_the_rate_and_the_colours_at_any_size(tmp_path, name, size, shown, fps, rate):
    movie.check(str(tmp_path / name), os.environ)
    assert make(tmp_path / name, [flat(tmp_path / "%d.png", (200, 40, 90), size)] * 3, fps) == movie.Result()
    found_rate, pictures = played(tmp_path / name)
    assert (found_rate, pictures.shape) == (rate, (3, *shown, 3))
    assert abs(pictures - (200, 40, 90)).max() <= 3


def test_a_hole_keeps_the_timing_and_is_named_as_is_a_picture_of_another_size(tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    dark, light = flat(tmp_path / "dark.png", 50), flat(tmp_path / "light.png", 200, (32, 32))
    result = make(
        tmp_path / "a.mp4", [None, dark, str(tmp_path / "cut.png"), light, str(tmp_path / "no.png")]
    )
    assert result == movie.Result(holes=(-1, 1, 3), resized=(2,))
    assert played(tmp_path / "a.mp4")[1].mean(axis=(1, 2, 3)) == pytest.approx([50, 50, 50, 200, 200], abs=3)


@pytest.fixture
def ffmpeg_first(tmp_path, monkeypatch):
    """Puts shell lines before the real ffmpeg, but for the trial at submission."""
    real, path = program("ffmpeg"), tmp_path / "bin/ffmpeg"
    path.parent.mkdir()
    monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")

    def put(lines):
        path.write_text(f'#!/bin/sh\ncase "$*" in *.part) {lines};; esac\nexec {real} "$@"\n')
        path.chmod(0o755)
        return {"PATH": os.environ["PATH"]}

    return put


def test_an_earlier_movie_survives_a_disk_that_fills(tmp_path, ffmpeg_first):
    ffmpeg_first("trap '' XFSZ; ulimit -f 1")
    (tmp_path / "a.mp4").write_text("last night's")
    assert "File too large" in make(tmp_path / "a.mp4", [flat(tmp_path / "a.png", 9)] * 9).failure
    assert (tmp_path / "a.mp4").read_text() == "last night's"
    assert not list(tmp_path.glob("*.part"))


@pytest.mark.parametrize(
    ("name", "why"), [("a.png", "ends in .mp4"), ("file/a.mp4", "no folder"), ("a.mp4", "needs ffmpeg")]
)
def test_what_would_fail_in_the_morning_is_refused_at_once(tmp_path, name, why):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=why):
        movie.check(str(tmp_path / name), {"PATH": str(tmp_path)})


def test_render_makes_the_movie_and_then_runs_the_command(studio):
    studio.plan(f3=["fail"])
    line = studio.paint_line("--frames 5,1-3 --retries 0 --movie a.mp4 --fps 25")
    command = 'test -s "$FARMD_SHOT_MOVIE" && echo $FARMD_SHOT_STATE $FARMD_FRAMES_DONE/$FARMD_FRAMES_TOTAL'
    result = studio.farm.command("render", "--on-done", f"{command}; exit 7", *line[1:], cwd=studio.folder)
    assert (result.returncode, result.stdout) == (1, "failed 3/4\n")
    for words in ("4 frames at 25 a second", "shorter than the scene", "lacks frame 3", "(exit status 7)"):
        assert words in result.stderr
    assert len(played(studio.folder / "a.mp4")[1]) == 4
    [shot] = studio.farm.http.get("/shots").json()
    assert shot["movie"] == str(studio.folder / "a.mp4")
    assert "lacks frame 3" in shot["note"]


def test_a_movie_that_failed_fails_the_shot_and_the_daemon_names_none(studio, ffmpeg_first):
    studio.farm.env |= ffmpeg_first("echo broken >&2; exit 1")
    result = studio.paint("--frames 1 --movie a.mp4")
    assert result.returncode == 1
    [shot] = studio.farm.http.get("/shots").json()
    assert (shot["state"], shot["movie"], shot["frames_done"]) == ("failed", None, 1)
    assert shot["note"] == "the movie was not made: ffmpeg failed (broken)"


def test_ctrl_c_during_the_movie_ends_it_and_runs_no_command(studio, ffmpeg_first):
    studio.farm.env |= ffmpeg_first(
        'for draft; do :; done; touch "${draft#file:}" encoding;'
        "while [ -e encoding ]; do sleep 0.05; done; exit 1"
    )
    line = studio.paint_line("--frames 1 --movie a.mp4")
    render = studio.farm.spawn("render", "--on-done", "touch ran", *line[1:], cwd=studio.folder)
    until((studio.folder / "encoding").exists, "the encoder", 90)
    render.send_signal(signal.SIGINT)
    status, said = ending(render)
    (studio.folder / "encoding").unlink()
    assert status == 130
    assert "the movie was not made" in said
    assert not (studio.folder / "ran").exists()
    assert not list(studio.folder.glob("*.part"))


def test_a_negative_range_plays_in_order_and_the_webhook_names_the_movie(new_farm, tmp_path):
    with Chat() as chat:
        studio = Studio(new_farm(settings=f'[notify]\nwebhook = "{chat.url}"\n'), tmp_path)
        for frame, level in ((-10, 40), (-2, 80), (-1, 120), (0, 160), (1, 200)):
            flat(studio.folder / f"from{frame}.png", level)
        options = ["--frames", "1--2,-10", "--output", "to{frame}.png", "--movie", "a.mp4"]
        command = ["cp", "from{frame}.png", "to{frame}.png"]
        result = studio.farm.command("render", *options, "--", *command, cwd=studio.folder)
        assert result.returncode == 0, result.stderr
        levels = played(studio.folder / "a.mp4")[1].mean(axis=(1, 2, 3))
        assert levels == pytest.approx([40, 80, 120, 160, 200], abs=3)
        [post] = until(lambda: [each for each in chat.accepted if "5 of 5" in each["text"]], "the webhook")
        assert f"The movie is {studio.folder / 'a.mp4'}." in post["text"]


def end_of(shot, *pictures, listener=None, state=ShotState.DONE):
    """Plays the engine for a shot whose first frames are done, with these pictures."""
    endings = Endings(listener or Listener())
    for frame, path in enumerate(pictures, 1):
        endings.frame_changed(shot, FrameReport(frame, FrameState.DONE, files=(path,)))
    counts = {"frames_total": len(parse_frames(shot.frames)), "frames_done": len(pictures)}
    endings.shot_changed(shot, ShotStatus(state, ended_at=1, **counts))
    return endings


def finish(endings):
    until(lambda: endings.tick(None) or not endings.is_busy, "the ending", 90)


def test_a_shot_that_stopped_early_makes_a_movie_but_replaces_none(night, tmp_path):  # noqa: F811
    shot, studio = night.shot("a", "--frames 1-3 --movie a.mp4")
    for level, note in ((50, "lacks frames 2-3"), (200, "the earlier movie is kept")):
        finish(end_of(shot, flat(tmp_path / "1.png", level), listener=night, state=ShotState.FAILED))
        assert note in night.statuses["a"].reason
        assert played(studio.folder / "a.mp4")[1].mean() == pytest.approx(50, abs=3)


def test_two_queued_shots_of_one_command_each_get_their_movie(night, ffmpeg_first, tmp_path):  # noqa: F811
    quick, studio = night.shot("a", "--frames 1 --movie a.mp4")
    ffmpeg_first(
        f'case "$*" in *matroska*) {program("ffmpeg")} "$@"; touch {tmp_path}/encoded;'
        f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit;; esac"
    )
    slow, _ = parse_shot(studio.paint_line("--frames 1 --movie a.mkv", "a.blend")[1:])
    picture = flat(tmp_path / "1.png", 50)
    waiting = end_of(slow._replace(stored=True), picture)
    waiting.tick(None)
    until((tmp_path / "encoded").exists, "the first draft", 90)
    finish(end_of(quick, picture))
    (tmp_path / "go").touch()
    finish(waiting)
    assert slow.hash == quick.hash
    assert sorted(path.name for path in studio.folder.glob("a.m*")) == ["a.mkv", "a.mp4"]


def test_a_power_cut_before_the_end_is_saved_does_not_repeat_the_command(night):  # noqa: F811
    shot, studio = night.shot("a", "--frames 1")
    os.makedirs(shot.logs)
    for _ in range(2):
        endings = end_of(shot._replace(on_done="echo ran >>ran.txt"), "1.png")
        finish(endings)  # a runner saves the end at the next tick
    assert (studio.folder / "ran.txt").read_text() == "ran\n"
    endings.tick(None)
    assert os.listdir(shot.logs) == ["on-done.log"]


def test_a_movie_holds_up_no_other_shot_and_the_next_runner_makes_it(night, ffmpeg_first, tmp_path):  # noqa: F811
    ffmpeg_first(f"touch {tmp_path}/encoding; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    first, studio = night.shot("a", "--frames 1 --movie a.mp4")
    first = first._replace(on_done="echo $FARMD_SHOT_STATE; cp -r farmd-logs as-at-a-power-cut")
    second, _ = night.shot("b", "--frames 1")

    def evening():
        night.engine.add(first)
        until((tmp_path / "encoding").exists, "the encoder", 90)
        night.engine.add(second)
        night.reaches("b", "done")
        assert not night.engine.idle

    def morning():
        night.statuses.clear()
        night.engine.add(first)
        night.reaches("a", "done", movie=first.movie)

    night.run(evening)
    assert night.statuses["a"][:2] == ("rendering", "making the movie")
    (tmp_path / "go").touch()
    night.run(morning)
    assert len(played(first.movie)[1]) == 1
    # A command that shuts the machine down is not run again at boot.
    (studio.folder / "farmd-logs").rename(studio.folder / "old")
    (studio.folder / "as-at-a-power-cut").rename(studio.folder / "farmd-logs")
    night.run(morning)
    assert [path.read_text() for path in studio.folder.glob("farmd-logs/*/on-done*")] == ["done\n"]
    assert studio.painted() == [1]


@pytest.mark.timeout(600)
def test_blenders_layered_exr_looks_like_its_png_at_the_scenes_rate(farm, tmp_path, each_blender):  # noqa: F811
    scene = small_scene(each_blender, tmp_path)
    script = (
        "import bpy; s = bpy.context.scene; r = s.render; r.fps, r.fps_base, r.resolution_x = 30, 1.001, 33;"
        "s.view_settings.view_transform = 'Standard'; s.frame_end = 2; bpy.ops.wm.save_mainfile();"
        "hasattr(f := r.image_settings, 'media_type') and setattr(f, 'media_type', 'MULTI_LAYER_IMAGE');"
        "f.file_format = 'OPEN_EXR_MULTILAYER'; s.view_layers[0].use_pass_normal = True;"
        f"bpy.ops.wm.save_as_mainfile(filepath={str(tmp_path / 'layers.blend')!r})"
    )
    subprocess.run([each_blender, "-b", scene, "--python-expr", script], check=True, capture_output=True)
    for name, file in (("png", scene), ("exr", tmp_path / "layers.blend")):
        command = [each_blender, "-b", file, "-o", f"//{name}/", *ON_CPU]
        result = farm.command("render", "--movie", f"{name}.mp4", "--", *command, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert (tmp_path / name / f"0002.{name}").exists()
    (rate, from_png), (_, from_exr) = played(tmp_path / "png.mp4"), played(tmp_path / "exr.mp4")
    assert (rate, from_exr.shape) == ("30000/1001", (2, 32, 34, 3))
    assert from_png.std() > 10
    assert abs(from_png - from_exr).mean() < 3
