"""A frame is done when its picture is whole."""

import csv
import io
import os
import re
import signal

import pytest

from farmd.render.rules.checks import odd_size
from farmd.wrapper.defusing import defused
from tests.render.painter import picture
from tests.render.studio import PAINTER, ending, recorded
from tests.support.waiting import until

slow = pytest.mark.slow
WHOLE = picture(1)


def test_a_size_is_odd_only_far_from_several_neighbours():
    assert odd_size(200, [1000, 1100, 190, 900])
    assert odd_size(9000, [1000, 1100, 900])
    assert not odd_size(400, [1000, 1100, 900])
    assert not odd_size(1, [1000, 1100])


@slow
def test_bad_files_fail_everywhere_and_only_they_are_moved(studio):
    studio.picture(5).parent.mkdir()
    studio.picture(5).write_bytes(old := picture(5))
    studio.plan(
        f2=["cut"], f3=["empty", "zeroed"], f4=["nothing"], f5=["nothing"] * 2, f6=["black"], f9=["large"]
    )
    result = studio.paint("--frames 1-10", "beach v2.blend", env={"OPENJD_SESSION_WORKING_DIR": "."})
    said = result.stderr
    assert (result.returncode, studio.done) == (1, "1-2,4,6-10"), said
    assert re.search(r"frame 3: \S.*f.0003.png is cut short or unreadable", said)
    assert re.search(r"frame 5: \S.*f.0005.png was not written", said)
    assert re.search(r"warning: frame 6: .* is black", said)
    assert re.search(r"warning: frame 9: .* bytes, and the frames around it", said)
    assert "frames 2,4 failed at first, and then passed" in said
    assert ("unchecked" in said, "frames an hour" in said) == (False, True)
    assert studio.picture(5).read_bytes() == old
    aside = sorted(path.name for path in studio.folder.glob("out/*.bad*"))
    assert aside == ["f.0002.png.bad", "f.0003.png.bad", "f.0003.png.bad2"]
    percents = [float(text) for text in re.findall(r"^openjd_progress: (.*)", said, re.MULTILINE)]
    assert (percents == sorted(set(percents)), percents[-1]) == (True, 100)

    failed = studio.farm.get("/history", outcome="failed")
    assert sorted((row["frame"], row["retried"]) for row in failed) == [
        *(("2", True), ("3", False), ("3", True), ("4", True), ("5", False), ("5", True))
    ]
    assert all(defused(row["failure"]) in said and row["label"] == "beach v2" for row in failed)
    rows = csv.DictReader(
        io.StringIO(studio.farm.command("history", "--failed", "--csv").stdout.lstrip("\ufeff"))
    )
    assert sorted(row["frame"] for row in rows) == sorted(row["frame"] for row in failed)
    metrics = studio.farm.http.get("/metrics").text
    for outcome, retried, count in ("failed", "true", 4), ("failed", "false", 2), ("finished", "false", 8):
        assert f'farmd_tasks_total{{outcome="{outcome}",retried="{retried}"}} {count}.0' in metrics


@slow
def test_a_failed_chunk_renders_only_its_missing_frames(studio):
    studio.plan(f3=["crash"], f6=["cut"])
    result = studio.paint("--frames 1-8 --chunk 4")
    assert (result.returncode, studio.painted()) == (0, [1, 2, 3, 3, 4, 5, 6, 6, 7, 8]), result.stderr


@slow
def test_resuming_looks_at_the_files_and_crosses_ranges(studio):
    assert (studio.paint("--frames 101-104").returncode, studio.painted()) == (0, [101, 102, 103, 104])
    assert (studio.paint("--frames 101-106 --resume").returncode, studio.painted()) == (0, [105, 106])
    studio.picture(101).unlink()
    studio.picture(102).write_bytes(picture(102)[:200])
    studio.picture(103).write_bytes(retouched := picture(103, side=20))
    assert (studio.paint("--frames 101-106 --resume").returncode, studio.painted()) == (0, [101, 102, 103])
    assert [path.read_bytes() for path in studio.folder.glob("out/.*/*/replaced/*103.png")] == [retouched]

    studio.picture(104).write_bytes(b"")
    os.utime(studio.picture(104), (0, 1e9))
    result = studio.paint("--frames 100-106 --skip-existing")
    assert (result.returncode, studio.painted(), "kept 5 frames" in result.stderr) == (0, [100, 104], True)


def test_unknown_files_are_called_unchecked_and_a_dry_run_writes_nothing(studio):
    plan = studio.paint("--frames 1-9 --chunk 4 --dry-run", "{{frame}}")
    assert (plan.returncode, os.listdir(studio.folder)) == (0, []), plan.stderr
    assert "9 frames, 1-9" in plan.stdout
    assert f"files of frame 9: {studio.picture(9)}" in plan.stdout
    assert plan.stdout.endswith("painter.py 1 4 '{frame}'\n")

    said = studio.render("--frames 1").stderr
    assert ("1 of 1 done (1 unchecked)" in said, "name them with --output" in said) == (True, True)
    assert "there is no undo" in said
    assert [row["checked"] for row in studio.farm.get("/history")] == [False]


def as_blender(studio, options, code):
    """Runs the code for each frame `n` of a piece, and reads its log as Blender's."""
    program = (
        "import os, sys\n"
        f"def save(path): open(path, 'wb').write({WHOLE}); print('Saved:', path, flush=True)\n"
        f"for n in range(int(sys.argv[1]), int(sys.argv[2]) + 1): {code}"
    )
    line = ["render", "--gpus", "1", "--renderer", "blender", *options.split(), "--"]
    return studio.farm.command(*line, PAINTER[0], "-c", program, "{start}", "{end}", cwd=studio.folder)


@slow
@pytest.mark.parametrize("code", ["save('one.png')", "save(f'{n}.png'); save('one.png')"])
def test_frames_that_share_one_file_stop_the_shot(studio, code):
    result = as_blender(studio, "--frames 1-9", code)
    assert (result.returncode, studio.done) == (2, ""), result.stderr
    assert "were both written to" in result.stderr


@slow
def test_a_chunk_keeps_only_the_frames_from_before_a_failure_in_its_log(studio):
    code = "n == 3 and print('System is out of GPU memory'); n == 6 and sys.exit(1); save(f'{n}.png')"
    result = as_blender(studio, "--frames 1-6 --chunk 6 --retries 0", code)
    assert (result.returncode, studio.done) == (1, "1-2"), result.stderr


@slow
def test_a_later_run_does_not_take_the_picture_of_a_failed_try(studio):
    code = (
        "path = f'{n}.png'; "
        "print(f'skipping existing frame \"{path}\"') if os.path.exists(path) "
        "else (n > 1 and print('System is out of GPU memory'), save(path))"
    )
    options = "--frames 1-3 --retries 0"
    (studio.folder / "1.png").write_bytes(old := picture(1))
    for _ in range(2):
        assert (as_blender(studio, options, code).returncode, studio.done) == (1, "1")
    assert [path.read_bytes() for path in studio.folder.glob("*.png")] == [old]
    assert (as_blender(studio, "--frames 1 --retries 0 --fresh", code).returncode) == 0
    assert (studio.folder / "1.png").read_bytes() == WHOLE
    assert [path.read_bytes() for path in studio.folder.glob(".*/*/replaced/*")] == [old]


@slow
def test_a_frame_that_ends_under_ctrl_z_is_kept_when_the_terminal_closes(studio):
    studio.plan(f1=["hold"])
    render = studio.farm.spawn(*studio.paint_line("--frames 1-9 --gpus 1"), cwd=studio.folder)
    until((studio.folder / "painted.txt").exists)
    render.send_signal(signal.SIGSTOP)
    studio.touch("go")
    until(lambda: "receipt" in studio.log(1))
    until(lambda: any(row["frame"] == "1" for row in studio.farm.get("/history")))
    render.send_signal(signal.SIGHUP)
    render.send_signal(signal.SIGCONT)
    status, said = ending(render)
    assert (status, "1 of 9 done" in said, recorded(studio.record)[1]["checked"]) == (129, True, True), said
