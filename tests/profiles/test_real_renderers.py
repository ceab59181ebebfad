"""Planned commands under the real Blender and ffmpeg, on the CPU."""

import os
import shutil
import subprocess

import pytest

from farmd.profiles.arguments import with_frames
from farmd.profiles.output import files_by_frame
from tests.support.blender import ON_CPU, small_scene, whole_blender  # noqa: F401
from tests.support.needs import program
from tests.support.planning import percentages, planned, profile_of, reader_of


def run(argv, folder):
    """The made-up card's UUID hides every real one."""
    plan = planned(argv, env={"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8"})
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.run(plan.argv, env=plan.env, cwd=folder, timeout=150, **merged)


def failure_in(name, result):
    reader = reader_of(name)
    reader.feed(1, result.stdout)
    reader.finish()
    return reader.failure


@pytest.fixture(scope="module")
def blender(tmp_path_factory):
    return [program("blender"), "-b", str(small_scene(program("blender"), tmp_path_factory.mktemp("scene")))]


@pytest.mark.parametrize(("start", "end", "step"), [(3, 7, 2), (0, 0, 1), (-3, 1, 2), (300, 301, 1)])
def test_blender_renders_the_planned_frames_and_the_reader_follows(blender, tmp_path, start, end, step):
    sent = [*blender, "-s", "1", "-o", str(tmp_path / "été 1" / "#"), "-e", "99", "-a", *ON_CPU]
    result = run(with_frames(profile_of(sent), sent, start, end, step), tmp_path)
    frames = list(range(start, end + 1, step))
    assert sorted(int(image.stem) for image in (tmp_path / "été 1").iterdir()) == frames
    seen = percentages(reader_of("blender"), result.stdout)
    assert list(seen) == frames
    assert all(values[0] < 50 and values[-1] == 100 for values in seen.values())
    assert (result.returncode, failure_in("blender", result)) == (0, None)


SHOW_DEVICE = """
import _cycles, sys
found = [("GPU", kind) for kind in sys.argv[-1].split(",")]
_cycles.available_devices = lambda kind: [("Xeon", "CPU"), *(each for each in found if each[1] == kind)]
_cycles.set_device_override = lambda kind: print("device:", kind)
"""


def test_blender_takes_optix_or_else_cuda_and_never_the_cpu(whole_blender, tmp_path):  # noqa: F811
    scene = str(small_scene(whole_blender, tmp_path))
    result = run([whole_blender, "-b", scene, "-o", str(tmp_path / "#"), "-f", "1"], tmp_path)
    assert failure_in("blender", result) == "Cycles found no device of the chosen type"
    assert b'File "<string>"' not in result.stdout  # the expression raised nothing
    assert list(tmp_path.glob("*.png")) == []

    choice = profile_of("blender").gpu[-1].start_args
    for kinds, device in (("CUDA,OPTIX", "OPTIX"), ("CUDA", "CUDA")):
        command = [whole_blender, "-b", "--python-expr", SHOW_DEVICE, *choice, "--", kinds]
        assert f"device: {device}\n".encode() in subprocess.check_output(command)


def test_the_log_names_exactly_the_files_that_were_written(whole_blender, tmp_path):  # noqa: F811
    run([whole_blender, "-b", "-P", os.path.join(os.path.dirname(__file__), "logs/scenes.py")], tmp_path)
    sent = [whole_blender, "-b", str(tmp_path / "views.blend"), "-f", "1", "-o", "//wanted/", *ON_CPU]
    reader = reader_of("blender")
    reader.feed(1, run(with_frames(profile_of(sent), sent, 4, 5, 1), tmp_path).stdout)
    assert len(list(tmp_path.glob("wanted/*"))) == 4
    for frame, files in files_by_frame(reader.files, range(4, 6)).items():
        assert {file.path for file in files} == set(map(str, tmp_path.glob(f"*/*000{frame}_?.png")))
    assert len(reader.files) == 8


def test_a_script_keeps_its_own_arguments_and_is_still_put_on_the_gpu(blender, tmp_path):
    (tmp_path / "job.py").write_text("import sys; print('mine:', sys.argv[sys.argv.index('--') + 1 :])")
    result = run([*blender, "-P", "job.py", "-o", str(tmp_path / "#"), "-f", "1", "--", "-x", "4"], tmp_path)
    assert b"mine: ['-x', '4']" in result.stdout
    assert failure_in("blender", result) == "Cycles found no device of the chosen type"


@pytest.mark.parametrize(
    ("arguments", "failure"),
    [
        (["missing.blend"], "Blender could not open the scene"),
        (["a file"], "Blender could not open the scene"),
        (["-S", "no such", "-o", "//#"], "the file has no scene of that name"),
        (["-o", "a file/#"], "Blender could not save the image"),
        (
            ["--python-expr", "import bpy; o = bpy.data.objects; o.remove(o['Camera'])"],
            "the scene has no camera",
        ),
    ],
)
def test_blenders_real_failures_are_named(blender, tmp_path, arguments, failure):
    (tmp_path / "a file").write_text("not a scene, nor a folder")
    scene = shutil.copy(blender[-1], tmp_path)
    result = run([*blender[:-1], scene, *arguments, "-f", "1", *ON_CPU], tmp_path)
    assert failure_in("blender", result) == failure


def test_ffmpeg_is_followed_to_its_last_frame(tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc=duration=1:rate=12:size=64x64"]
    result = run([program("ffmpeg"), *source, "-c:v", "mpeg4", "-gpu", "2", "été 1.mp4"], tmp_path)
    reader = reader_of("ffmpeg")
    reader.feed(2, result.stdout)
    assert (result.returncode, reader.frame, reader.failure) == (0, 12, None)
    assert (tmp_path / "été 1.mp4").stat().st_size > 0


def test_ffmpegs_real_failure_is_named(tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc=duration=1:size=64x64"]
    result = run([program("ffmpeg"), *source, "-c:v", "h261", "no-such-size.avi"], tmp_path)
    assert failure_in("ffmpeg", result) == "ffmpeg gave up"
