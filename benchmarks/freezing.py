"""What freezing a scene costs, beside `cp -r` of the same files on the same disk."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.figures import CannotMeasureError, Figure, against
from farmd.render import frozen
from farmd.render.rules.spec import RunOptions, SceneFacts, Spec

_TEXTURES, _TEXTURE_BYTES = 128, 16 << 20
_FEW, _SMALL_BYTES = 1_000, 16 << 10
_ROUNDS = 3


def _scene(folder: Path, count: int, size: int) -> list[str]:
    """The scene, and then its textures, all different and all saved a minute ago."""
    paths = [folder / "scene.blend", *(folder / f"tex/{n // 100}/{n}.exr" for n in range(count))]
    noise = os.urandom(size)
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(number.to_bytes(8) + noise[8:] * bool(number))
        os.utime(path, (time.time() - 60,) * 2)
    return list(map(str, paths))


def _freeze(inputs: list[str], shot_id: str) -> None:
    argv, run = ("blender", "-b", inputs[0]), RunOptions(profile_folders=())
    spec = Spec(shot_id, "", argv, os.sep, {}, "", "1", "", run=run, scene=SceneFacts((inputs[0],)))
    if frozen.freeze(spec, inputs, time.time(), lambda _: None).watched:
        raise CannotMeasureError("the temporary folder has no room for the copies")


def _timed(step: Callable[[], object]) -> float:
    os.sync()
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def _freeze_alone(inputs: list[str]) -> float:
    seconds = _timed(partial(_freeze, inputs, "alone"))
    frozen.release("alone")
    return seconds


def _round(inputs: list[str], copy: Path) -> tuple[float, float, float]:
    """The times of `cp -r`, of a freeze, and of another one after the scene alone was saved again."""
    scene = Path(inputs[0])
    copy_s = _timed(partial(subprocess.run, ["cp", "-r", scene.parent, copy], check=True))
    shutil.rmtree(copy)
    first_s = _timed(partial(_freeze, inputs, "first"))
    scene.write_bytes(os.urandom(8))
    again_s = _timed(partial(_freeze, inputs, "again"))
    frozen.release("first")
    frozen.release("again")
    return copy_s, first_s, again_s


def _medians(rounds: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_STATE_HOME=folder):
        scenes = [_scene(Path(folder, str(count)), count, _SMALL_BYTES) for count in (_FEW, 10 * _FEW)]
        few_s, many_s = _medians(list(map(_freeze_alone, scenes)) for _ in range(_ROUNDS))
        yield against(f"Freezing {10 * _FEW:,} small files", many_s, few_s, f"{_FEW:,} files", 10)
        inputs = _scene(Path(folder, "art"), _TEXTURES, _TEXTURE_BYTES)
        copy_s, first_s, again_s = _medians(_round(inputs, Path(folder, "copy")) for _ in range(_ROUNDS))
        yield against("Freezing 2 GiB of textures", first_s, copy_s, "cp -r", 1.5)
        yield against("Freezing them again, for a new version of the scene", again_s, copy_s, "cp -r", 0.1)
