"""Asks a scene what it would render and write, by starting its renderer once, with no card."""

import contextlib
import json
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from farmd.host.system import find_executable
from farmd.profiles.arguments import CommandLine
from farmd.profiles.model import FailureKind, Profile
from farmd.profiles.output import OutputReader, as_path
from farmd.protocol import UsageError
from farmd.render.rules.placeholders import OutputName
from farmd.render.rules.ranges import parse_frames
from farmd.wrapper.task import PreparedTask

_ANSWER = b"FARMD_SCENE "
_LIMIT_S = 600
_EXIT_S = 10


class ProbeError(Exception):
    """`is_scenes_fault` means that the scene cannot be opened, so that no frame could be rendered either."""

    def __init__(self, why: str, is_scenes_fault: bool = False) -> None:
        super().__init__(why)
        self.is_scenes_fault = is_scenes_fault


@dataclass(frozen=True)
class Scene:
    frames: Sequence[int]
    fps: float | None = None
    engine: str | None = None
    movie: str | None = None  # the format, if the scene writes a movie rather than pictures
    movie_file: str | None = None
    placeholders: bool = False
    overwrite: bool = True
    warnings: Sequence[str] = ()
    outputs: Sequence[OutputName] = ()
    inputs: Sequence[str] = ()

    def files(self, frame: int) -> list[str]:
        """The main picture comes first."""
        return [output.of(frame) for output in self.outputs]


def _frames(profile: Profile, argv: Sequence[str], bounds: list[int]) -> Sequence[int]:
    """The scene's range, as the command's own frame flags change it."""
    line, flags = CommandLine(profile, argv), profile.frames
    for at, specs in enumerate((flags.first, flags.last, flags.step)):
        for use in line.find(specs):
            value = use.values[0]
            is_offset = value.startswith(("+", "-"))
            if (
                use.flag in flags.instead_of and not is_offset
            ):  # it names the frames to render, as -f 1,5 does
                return parse_frames(value)
            if use.flag in flags.instead_of or not value.lstrip("+-").isdecimal():
                raise UsageError(f"cannot tell which frames {use.flag} {value} means")
            bounds[at] = int(value) + is_offset * bounds[at]
    return range(bounds[0], bounds[1] + 1, max(bounds[2], 1))


def _scene(answer: dict[str, Any], profile: Profile, argv: Sequence[str]) -> Scene:
    outputs = [
        OutputName(as_path(before), int(digits), as_path(after))
        for before, digits, after in answer.pop("outputs", ())
    ]
    if answer.get("movie_file"):
        answer["movie_file"] = as_path(answer["movie_file"])
    answer["inputs"] = [as_path(path) for path in answer.get("inputs", ())]
    first, last, step = map(int, answer.pop("frames"))
    try:
        frames = _frames(profile, argv, [first, last, step])
    except UsageError:
        frames = ()  # the user must give --frames
    return Scene(frames, outputs=outputs, **answer)


class Probe:
    """It starts at once, so that the caller can do other work while the scene loads."""

    def __init__(
        self, profile: Profile, argv: Sequence[str], env: Mapping[str, str], folder: str = os.curdir
    ) -> None:
        self._profile, self._argv = profile, argv
        self._reader = OutputReader(profile, ())
        self._answers: SimpleQueue[bytes | str] = SimpleQueue()  # the JSON, or why there is none
        self._process: subprocess.Popen[bytes] | None = None
        line = CommandLine(profile, argv).starting_with(profile.probe.start_args)
        command = line.edited(profile.frames, list(profile.probe.args))
        env = {**env, "FARMD_SCRIPT": profile.probe.script, "CUDA_VISIBLE_DEVICES": ""}
        program = (
            os.path.join(os.path.abspath(folder), command[0]) if os.path.dirname(command[0]) else command[0]
        )
        try:
            self._process = subprocess.Popen(
                [find_executable(program, env), *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=folder,
            )
        except OSError as error:
            self._answers.put(f"cannot run {command[0]}: {error.strerror}")
        else:
            threading.Thread(target=self._listen, args=(self._process,), daemon=True).start()

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process:
            for line in process.stdout:
                if line.startswith(_ANSWER):
                    self._answers.put(line.removeprefix(_ANSWER))
                else:
                    self._reader.feed(1, line)
        self._reader.finish()
        self._answers.put(f"{self._profile.name} exited with status {process.returncode} and no answer")

    def _end(self, after_s: float) -> None:
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(after_s)
            self._process.kill()

    def result(self, limit_s: float = _LIMIT_S) -> Scene:
        """Raises ProbeError. It does not wait for the renderer to exit, which takes time too."""
        try:
            answer = self._answers.get(timeout=limit_s)
        except Empty:
            self._end(0)
            raise ProbeError(f"{self._profile.name} gave no answer in {limit_s:g} s") from None
        except KeyboardInterrupt:
            self._end(0)
            raise
        threading.Thread(target=self._end, args=(_EXIT_S,), daemon=True).start()
        # A renderer may go on after a mistake, such as a wrong scene's name, and answer for another scene.
        is_scenes_fault = self._reader.failure_kind is FailureKind.SCENE
        if isinstance(answer, str) or is_scenes_fault:
            raise ProbeError(self._reader.failure or str(answer), is_scenes_fault)
        try:
            return _scene(json.loads(answer), self._profile, self._argv)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ProbeError(f"the probe's answer is not understood ({error})") from None


def start_probe(job: PreparedTask, argv: Sequence[str], folder: str = os.curdir) -> Probe | None:
    """None if the profile has no probe for this command."""
    profile, line = job.profile, CommandLine(job.profile, argv)
    applies = (
        profile.probe.args and line.is_renderer and line.allows(profile.probe.when, profile.probe.unless)
    )
    return Probe(profile, argv, job.env, folder) if applies and not profile.isolated else None
