"""What a frame and a command cost with a full queue, against a short one."""

import contextlib
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import CannotMeasureError, Figure, against
from benchmarks.rivals import FARMD
from benchmarks.startup import seconds_to_run
from farmd.render.rules.summary import Summary
from farmd.shots import specs
from farmd.shots.entry import Entry
from tests.render.studio import OUTPUT, PAINTER
from tests.shots.night import Night
from tests.support.farm import Farm

_FEW, _MANY, _FRAMES = 10, 1_000, 2_000
_RUNS, _COMMAND_LIMIT = 5, 1.5
_WARM_UP, _MEASURED, _FLAT, _PATIENCE_S = 20, 200, 1.25, 300
_OPTIONS = f"--frames 1-{_FRAMES} --output {OUTPUT}"  # one output, so a submit compares the most shots
_RENDERER = [*PAINTER, "{frame}"]


def _queue_copies(night: Night, count: int) -> None:
    first = night.store.entries()[0]
    model = specs.unpack(night.store.spec(first.id))
    for _ in range(count):
        spec = model._replace(id=secrets.token_hex(6))
        night.store.add(
            Entry(spec.id, spec.name, first.hash, time.time(), Summary(_FRAMES)), specs.pack(spec)
        )
    night.on_page(spec.id, _PATIENCE_S, state="queued")


def _fill(night: Night, count: int) -> None:
    """The first shot holds both cards until the file `go` is there."""
    night.plan(f1=["hold"], f2=["hold"])
    night.reaches(night.submit_command(_OPTIONS, *_RENDERER), frames_rendering=2)
    _queue_copies(night, count - 1)


def _commands_s(night: Night) -> list[float]:
    submit = ["submit", *_OPTIONS.split(), "--", *_RENDERER]
    with contextlib.chdir(night.folder):
        lines = (["shots"], ["shots", "--json"], submit)
        costs = [seconds_to_run([FARMD, *line], night.farm.env) for line in lines]
    night.shots("remove", night.store.entries()[-1].id)
    return costs


def _frame_cpu_s(nights: list[Night]) -> list[list[float]]:
    """Of the runner, the shot's process and the daemon. The queues render at once, so both meet one load."""

    def once_painted(frames: int) -> list[tuple[int, list[float]]]:
        deadline = time.monotonic() + _PATIENCE_S
        while not all(night.picture(frames).exists() for night in nights):
            if time.monotonic() > deadline:
                raise CannotMeasureError(f"frame {frames} was not rendered")
            time.sleep(0.2)
        return [
            (len(list(night.folder.glob("out/*"))), [sum(each.cpu_times()[:2]) for each in processes])
            for night, processes in zip(nights, watched, strict=True)
        ]

    watched = []
    for night in nights:
        oldest = min(night.shot_processes(), key=psutil.Process.create_time)
        watched.append([night.worker, oldest, psutil.Process(night.farm.daemon.pid)])
        night.touch("go")
    readings = zip(once_painted(_WARM_UP), once_painted(_WARM_UP + _MEASURED), strict=True)
    return [
        [(end - start) / (last - first) for start, end in zip(starts, ends, strict=True)]
        for (first, starts), (last, ends) in readings
    ]


def measure() -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        nights = []
        for count in (_FEW, _MANY):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            farm = stack.enter_context(Farm(folder / "home")).start()
            nights.append(stack.enter_context(Night(farm, folder)))
            _fill(nights[-1], count - 1)  # the measured submit is the last that fits
        rounds = [[_commands_s(night) for night in nights] for _ in range(_RUNS)]
        for night in nights:
            _queue_copies(night, 1)
        frame_costs = _frame_cpu_s(nights)
    base = f"that with {_FEW}"
    few, many = ([*map(statistics.median, zip(*costs, strict=True))] for costs in zip(*rounds, strict=True))
    for name, few_s, many_s in zip(("shots", "shots --json", "submit"), few, many, strict=True):
        yield against(f"farmd {name}, with {_MANY:,} shots", many_s, few_s, base, _COMMAND_LIMIT)
    for name, few_s, many_s in zip(("runner", "shot's process", "daemon"), *frame_costs, strict=True):
        yield against(f"The CPU of the {name} for a frame, with {_MANY:,} shots", many_s, few_s, base, _FLAT)
