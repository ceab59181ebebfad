"""How near farmd comes to the limit of one card, beside the ways to run Blender alone.

With no argument, each scene is rendered by `blender -a` and then by farmd.
"""

import argparse
import compileall
import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pynvml

import farmd
from benchmarks.figures import CannotMeasureError
from benchmarks.shot_figures import Run, levels_apart, run_of
from benchmarks.traces import Traces
from farmd.host.cores import usable_cores
from tests.support.farm import FARMD, Farm

_PROGRAMS = Path(__file__).with_name("programs")
_PERSISTENT = ["--python-expr", "import bpy; bpy.context.scene.render.use_persistent_data = True"]
_ONE_SAMPLE = "import bpy; s = bpy.context.scene; s.cycles.samples = s.eevee.taa_render_samples = 1"
# The ballast is a stranger on the card, which farmd would otherwise wait for.
_SETTINGS = "[busy]\nmemory_mib = 1000000\nload_percent = 101\n"
_SMALL_CARD = 1.5  # it has room for one renderer and a half
_SHADER_CACHES = 3  # the driver keeps one for each Blender that runs at the same time
_MOST_FRAMES = 400  # the scenes have no more
_FARMD_OPTIONS = {"farmd": [], "keep": ["--keep-data"], "one": ["--per-card=1"], "small": []}
_LEAST_SHARE, _MOST_SLOWER = 0.85, 1.02
_COLUMNS = "Scene", "Way", "Frames", "Of the limit", "Times `blender -a`", "A frame's energy", "Card"
_COLUMNS += "Levels off", "Target"

WAYS = {
    "alone": "blender -a",
    "farmd": "farmd render",
    "two": "two blender -a at once",
    "persistent": "blender -a, Persistent Data",
    "keep": "farmd render --keep-data",
    "one": "farmd render --per-card 1",
    "small": "farmd render, room for one renderer",
}
# With the frames that `blender -a` renders. All of a scene's frames cost the same, so a few tell its pace.
SCENES = {"light": 5, "heavy": 3, "studio": 4, "eevee": 8, "marbles": 3}


@contextlib.contextmanager
def _ballast(free_mib: float, env: dict[str, str]) -> Iterator[None]:
    command = [sys.executable, _PROGRAMS / "ballast.py", str(int(free_mib))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as ballast:
        if not ballast.stdout.readline():
            raise CannotMeasureError("the card could not be filled")
        yield


def _pictures(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9][0-9][0-9][0-9].*"))


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.card = options, folder, None
        self.traces = Traces((options.results or folder / "results").resolve())
        self.env, self.cores = dict(os.environ), usable_cores()
        self.device = ["--", "--cycles-device", "CPU" if options.cpu else "OPTIX"]
        self.machine = f"{self.cores:g} cores, size {options.size:g}"
        if not options.cpu:
            pynvml.nvmlInit()
            self.card = pynvml.nvmlDeviceGetHandleByIndex(0)
            self.env["CUDA_VISIBLE_DEVICES"] = pynvml.nvmlDeviceGetUUID(self.card)
            name, driver = pynvml.nvmlDeviceGetName(self.card), pynvml.nvmlSystemGetDriverVersion()
            self.machine = f"{name}, driver {driver}, {self.machine}"

    def show(self, line: str) -> None:
        print(line, flush=True)
        self.traces.add(self.traces.table, line)

    def _together(self, *commands: list, env: dict[str, str] | None = None) -> None:
        def run(command: list) -> int:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(
                [*map(str, command)], env=env or self.env, errors="replace", **streams
            ) as child:
                self.traces.copy_output(child.stdout)
            return child.returncode

        with ThreadPoolExecutor() as pool:
            if status := max(pool.map(run, commands), key=abs):
                raise CannotMeasureError(f"a command exited with {status}; see {self.traces.output}")

    def scene(self, name: str) -> Path:
        """Made once. First frames then fill the driver's caches, which no way should pay for."""
        if not (path := self.folder / f"{name}.blend").exists():
            self.traces.note(f"making {path.name}")
            script = ["--python-exit-code", 1, "-P", _PROGRAMS / "scenes.py"]
            self._together(["blender", "-b", *script, "--", name, path, self.options.size])
            first = ["blender", "-b", path, "--python-expr", _ONE_SAMPLE, "-o", self.folder / "first", "-f"]
            self._together(*([*first, frame + 1, *self.device] for frame in range(_SHADER_CACHES)))
        return path

    def _blender_alone(self, way: str, command: list, frames: int) -> None:
        count, extra = 2 if way == "two" else 1, _PERSISTENT if way == "persistent" else []
        spans = (["-s", first + 1, "-e", frames, "-j", count, "-a"] for first in range(count))
        self._together(*([*command, *extra, *span, *self.device] for span in spans))

    def _farmd(self, way: str, command: list, frames: int, farm: Farm, logs: Path) -> None:
        render = [*FARMD, "render", f"--frames=1-{frames}", f"--logs={logs}", *_FARMD_OPTIONS[way]]
        render += ["--gpus", self.env["CUDA_VISIBLE_DEVICES"] if self.card else 1, "--", *command, "-a"]
        with self.traces.farmd_logs(logs.parent.name, logs):
            self._together([*render, *([] if self.card else self.device)], env=farm.env)

    def _earlier(self, name: str, way: str) -> Run | None:
        """A way that has been measured in this folder, so that a long run can be made in parts."""
        path = self.folder / f"{name}-{way}" / "run.json"
        return Run(**json.loads(path.read_text())) if path.exists() else None

    def _baseline(self, name: str) -> Run:
        if not (alone := self._earlier(name, "alone")):
            raise CannotMeasureError("it needs the way `alone` first")
        return alone

    def _frames(self, name: str, way: str) -> int:
        """Enough that no way can finish within --seconds."""
        if way == "alone":
            return SCENES[name]
        return min(math.ceil(self.options.seconds / self._baseline(name).limit_s(self.cores)), _MOST_FRAMES)

    def _run(self, name: str, way: str, frames: int) -> Run:
        shutil.rmtree(folder := self.folder / f"{name}-{way}", ignore_errors=True)
        command = ["blender", "-b", self.scene(name), "-o", folder / "####"]
        with contextlib.ExitStack() as stack:
            if way == "small" and self.card:
                stack.enter_context(_ballast(self._baseline(name).peak_mib * _SMALL_CARD, self.env))
            if way in _FARMD_OPTIONS:
                settings = _SETTINGS if way == "small" else None
                farm = Farm(folder / "home", None if self.card else "workstation", settings)
                stack.enter_context(farm).start()
            self.traces.note(folder.name)
            with self.traces.card(folder.name, self.card) as samples:
                if way in _FARMD_OPTIONS:
                    self._farmd(way, command, frames, farm, folder / "logs")
                else:
                    self._blender_alone(way, command, frames)
        if len(pictures := _pictures(folder)) != frames:
            raise CannotMeasureError(f"it saved {len(pictures)} of {frames} frames; see {self.traces.output}")
        run = run_of(samples, [each.stat().st_mtime for each in pictures])
        (folder / "run.json").write_text(json.dumps(asdict(run)))
        return run

    def _most_levels(self, name: str, way: str) -> int:
        skipped = int(name == "eevee")  # Blender alone loses some motion blur in its first frame
        pictures = (_pictures(self.folder / f"{name}-{each}")[skipped:] for each in ("alone", way))
        with ThreadPoolExecutor() as pool:
            return max(pool.map(levels_apart, *pictures))

    def _difference(self, name: str, way: str) -> tuple[int, int | None]:
        """The largest from the baseline's pictures and, if it is over 1, Blender's own between two runs."""
        if (most := self._most_levels(name, way)) <= 1:
            return most, None
        if not self._earlier(name, "again"):
            self._run(name, "again", self._baseline(name).frames)
        return most, self._most_levels(name, "again")

    def _cells(self, name: str, way: str, run: Run) -> list[object]:
        alone, frames = self._baseline(name), run.frames
        share = alone.limit_s(self.cores) * frames / run.seconds
        times = alone.seconds_for(frames) / run.seconds
        levels, spread = (0, None) if way == "alone" else self._difference(name, way)
        energy = f"{run.energy_j / frames:.0f} J" if run.energy_j else ""
        if way != "alone" and run.energy_j and (alone_j := alone.energy_for(frames)):
            energy += f", {run.energy_j / alone_j:.2f} x"
        aims = {"speed": times * _MOST_SLOWER >= 1, "pictures": levels <= (spread or 1)}
        aims["the limit"] = way != "farmd" or share >= _LEAST_SHARE
        missed = ", ".join(aim for aim, is_met in aims.items() if not is_met)
        return [
            f"{frames} in {run.seconds:.1f} s",
            f"{share:.0%}",
            f"{times:.2f}",
            energy,
            f"{run.load_percent:.0f}%, {run.peak_mib / 1024:.1f} GiB" if self.card else "",
            "" if way == "alone" else levels if spread is None else f"{levels} (Blender's own: {spread})",
            "" if way not in _FARMD_OPTIONS else f"MISSED: {missed}" if missed else "met",
        ]

    def measure(self, name: str, ways: list[str], frames: int | None) -> None:
        for way in ways:
            try:
                if not self.options.table:
                    self._run(name, way, frames or self._frames(name, way))
                if not (run := self._earlier(name, way)):
                    continue
                if way == "alone":
                    parts = f"card {run.card_s:.2f} s, CPU {run.cpu_s:.1f} s / {self.cores:g} cores"
                    self.show(_row(name, "the limit", f"{run.limit_s(self.cores):.2f} s each: {parts}"))
                self.show(_row(name, WAYS[way], *self._cells(name, way, run)))
            except CannotMeasureError as why:
                self.show(_row(name, WAYS[way], f"not measured: {why}"))


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _chosen(text: str) -> tuple[str, list[str], int | None]:
    name, named, frames, *_ = *text.split(":"), "", ""
    ways = named.split(",") if named else ["alone", "farmd"]
    if name not in SCENES or not set(ways) <= set(WAYS):
        raise argparse.ArgumentTypeError(f"scenes are {', '.join(SCENES)}; ways are {', '.join(WAYS)}")
    if frames and not (frames.isdecimal() and 2 <= int(frames) <= _MOST_FRAMES):
        raise argparse.ArgumentTypeError(f"FRAMES is a number from 2 to {_MOST_FRAMES}")
    return name, ways, int(frames) if frames else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frames", description=__doc__)
    parser.add_argument("scenes", nargs="*", type=_chosen, metavar="SCENE[:WAY,...[:FRAMES]]")
    parser.add_argument("--seconds", type=float, default=120, help="the least time for a shot (default: 120)")
    parser.add_argument("--table", action="store_true", help="only show what --folder holds")
    parser.add_argument("--size", type=float, default=1, help="of the pictures; try 0.05 with --cpu")
    parser.add_argument("--cpu", action="store_true", help="a rehearsal on the CPU, with a simulated card")
    parser.add_argument(
        "--folder", type=Path, help="keep the scenes and pictures here, and compare with its earlier ways"
    )
    parser.add_argument(
        "--results", type=Path, help="for the table, the logs and the load (default: in --folder)"
    )
    options = parser.parse_args()
    if not shutil.which("blender"):
        parser.error("it needs blender on the PATH")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        compileall.compile_dir(farmd.__path__[0], quiet=1)  # as pip does, except in an editable install
        try:
            bench = Bench(options, folder)
        except pynvml.NVMLError as error:
            parser.error(f"it needs an NVIDIA card ({error}); --cpu rehearses without one")
        bench.show(bench.machine)
        bench.show(_row(*_COLUMNS))
        bench.show(_row(*["---"] * len(_COLUMNS)))
        every = [(name, list(WAYS) if options.table else ["alone", "farmd"], None) for name in SCENES]
        for chosen in options.scenes or every:
            bench.measure(*chosen)


if __name__ == "__main__":
    main()
