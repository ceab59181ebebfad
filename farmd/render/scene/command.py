"""The command for one chunk of frames."""

import os
import re
from collections.abc import Sequence

from farmd.profiles.arguments import CommandLine, scene_files, with_frames
from farmd.profiles.chain import is_program_of
from farmd.profiles.model import Profile
from farmd.protocol import UsageError
from farmd.render.rules.placeholders import mistyped_in, placeholders_in, with_numbers, without_placeholders

# For a script around a renderer, whose profile cannot say which argument is the scene.
_SCENE_SUFFIXES = (
    *(".ass", ".blend", ".c4d", ".hip", ".hiplc", ".hipnc", ".ma", ".max", ".mb", ".nk", ".ocs", ".orbx"),
    *(".pbrt", ".rs", ".usd", ".usda", ".usdc", ".usdz", ".vrscene", ".xml"),
)


def _refuse_near_misses(argv: Sequence[str]) -> None:
    """A mistyped placeholder in an output's name would make every frame overwrite the same file."""
    if mistyped := [text for word in argv for text in mistyped_in(word)]:
        raise UsageError(
            f"{mistyped[0][:40]} is not a placeholder; "
            "write {frame}, {start}, {end} or {step}, in lower case (padded: {frame:04})"
        )


def _without_flag(word: str) -> str:
    return re.sub(r"^-[\w-]+=", "", word)


def _is_file_name(word: str) -> bool:
    """Neither numbers, as in `-F={start}-{end}x{step}`, nor code or a setting."""
    rest = without_placeholders(_without_flag(word))
    return bool(re.search(r"[/\\_]|[^\W\d]{2}", rest)) and not re.search(r"^-|[=;]|\w\(", rest)


def _refuse_frames_in_names_only(profile: Profile, argv: Sequence[str]) -> None:
    """The renderer would do its whole range for every frame, or nothing at all, and exit with 0."""
    line = CommandLine(profile, argv)
    if not (profile.frames.args and line.allows(profile.frames.when) and is_program_of(profile, argv[0])):
        return
    marked = [word for word in argv if placeholders_in(word)]
    if marked and all(w in line.options and _is_file_name(w) and not line.is_scene(w) for w in marked):
        raise UsageError(
            f"only a file's name has a placeholder, so nothing tells {profile.name} which frame to render; "
            f"{profile.advice.frame}, or use no placeholder at all"
        )


class FrameCommand:
    """Puts the frames where its placeholders are or, if it has none, into the profile's flags."""

    def __init__(self, profile: Profile, argv: Sequence[str]) -> None:
        _refuse_near_misses(argv)
        _refuse_frames_in_names_only(profile, argv)
        self._profile, self._argv = profile, argv
        placeholders = {name for word in argv for name in placeholders_in(word)}
        self.has_placeholders = bool(placeholders)
        has_flags = bool(profile.frames.args) and CommandLine(profile, argv).allows(profile.frames.when)
        self.takes_frames = self.has_placeholders or has_flags
        names = placeholders or set(re.findall(r"\{(\w+)", " ".join(profile.frames.args)))
        self.takes_spans = "frame" not in names and "start" in names and bool(names & {"end", "count"})
        self.takes_steps = "step" in names

    def for_chunk(self, chunk: range) -> list[str]:
        """Raises UsageError if there is nowhere to put the frames."""
        argv = self.filled(chunk)
        return (
            argv
            if self.has_placeholders
            else with_frames(self._profile, argv, chunk[0], chunk[-1], chunk.step)
        )

    def filled(self, chunk: range) -> list[str]:
        return [with_numbers(word, chunk) for word in self._argv]

    @property
    def differs_only_in_frames(self) -> bool:
        """No scene, output or script changes with the item, so the scene's answers hold for all frames."""
        return not any(
            placeholders_in(word) and without_placeholders(word).strip(".,-+x") for word in self._argv
        )

    def _scenes(self) -> list[str]:
        values = map(_without_flag, self._argv[1:])
        return scene_files(self._profile, self._argv) or [
            value for value in values if value.lower().endswith(_SCENE_SUFFIXES)
        ]

    def scene_paths(self, frames: Sequence[int]) -> list[str]:
        """A scene with a placeholder in its name is one file for each frame."""
        return [
            with_numbers(scene, range(frame, frame + 1))
            for scene in self._scenes()
            for frame in (sorted(frames) if placeholders_in(scene) else frames[:1])
        ]

    def missing_scene(self, folder: str) -> str | None:
        """A scene that is not there. This alone is no error: a renderer may find it in a project's folder."""
        scenes = scene_files(self._profile, self._argv)
        there = any(placeholders_in(scene) or os.path.exists(os.path.join(folder, scene)) for scene in scenes)
        return None if there else next(iter(scenes), None)

    def existing_scenes(self, folder: str) -> list[str]:
        paths = (os.path.join(folder, scene) for scene in self._scenes() if not placeholders_in(scene))
        return [os.path.abspath(path) for path in paths if os.path.isfile(path)]

    @property
    def scene_name(self) -> str | None:
        """Without its ending, and without the frame's number if it has one."""
        names = (os.path.basename(without_placeholders(scene)) for scene in self._scenes())
        return next((os.path.splitext(name)[0].strip("._- ") for name in names), None) or None

    @property
    def title(self) -> str:
        """The scene's or the program's name, fit for a folder."""
        path = next(filter(os.path.isfile, self._scenes()), self._argv[0])
        return re.sub(r"\W+", "-", os.path.splitext(os.path.basename(path))[0])[:40].strip("-") or "render"
