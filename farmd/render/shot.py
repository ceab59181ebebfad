"""A shot: all that rendering it takes, as one value that can be stored."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from farmd.render.messages import WarmCommand
from farmd.render.rules.placeholders import OutputName, filled
from farmd.wrapper.task import PreparedTask

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def command_hash(folder: str, argv: Sequence[str], frames: Iterable[int]) -> str:
    """Relative paths make the same words another command in another folder."""
    return hashlib.sha256(json.dumps([folder, list(argv), sorted(frames)]).encode()).hexdigest()


class Shot(NamedTuple):
    id: str
    name: str
    folder: str  # where the command runs
    frames: str  # a range, in the order in which they start
    logs: str
    prepared: PreparedTask  # the command as typed, its options and variables, the settings and the profile
    url: str  # the daemon's
    hash: str  # of the folder, the command and the frames: it names the record
    chunk: int = 1
    retries: int = 1
    outputs: tuple[str, ...] | None = None  # --output; empty for `none`
    scene_outputs: tuple[OutputName, ...] = ()  # as the scene itself gave them
    scenes: tuple[str, ...] = ()  # the scene files that were there when the shot was made
    skip_existing: bool = False
    resume: bool = False
    fresh: bool = False
    cold_argv: tuple[str, ...] = ()  # the command, with what --keep-data adds
    warm: WarmCommand | None = None
    per_card: int | None = 1  # None: as many as help
    outer_cards: tuple[str, ...] = ()  # the UUIDs of an enclosing lease's cards
    fps: float | None = None
    movie: str | None = None
    on_done: str | None = None
    stored: bool = False  # it is in a user's queue, and always goes on from its own record
    umask: int = -1  # as at its submission, since a runner has its own; -1 keeps this process's

    @property
    def argv(self) -> Sequence[str]:
        return self.prepared.task.argv

    @property
    def priority(self) -> int:
        return self.prepared.task.want.priority or 0

    def absolute(self, path: str) -> str:
        return os.path.abspath(os.path.join(self.folder, path))

    def shown(self, path: str) -> str:
        """Short, for somebody whose terminal is in the shot's folder."""
        return path if self.stored else path.removeprefix(os.path.join(self.folder, ""))

    def files(self, frame: int) -> list[str]:
        """Where the frame's pictures are expected. Empty if only the renderer's log can tell."""
        if self.outputs is None:
            return [self.absolute(name.of(frame)) for name in self.scene_outputs]
        return [self.absolute(filled(pattern, frame)) for pattern in self.outputs]

    @property
    def may_know_files(self) -> bool:
        if self.outputs is None:
            return bool(self.scene_outputs or self.prepared.profile.output.files)
        return bool(self.outputs)

    def scene_version(self) -> float | None:
        """When the scene was last saved. Raises FileNotFoundError if it is gone or cannot be reached."""
        try:
            return max((os.stat(path).st_mtime for path in self.scenes), default=None)
        except OSError as error:
            raise FileNotFoundError(error.errno, error.strerror, error.filename) from None

    def log_path(self, chunk: range) -> str:
        name = f"frame-{chunk[0]:04}" if len(chunk) == 1 else f"frames-{chunk[0]:04}-{chunk[-1]:04}"
        return os.path.join(self.logs, f"{name}.log")

    def to_json(self) -> str:
        return json.dumps(_plain(self))

    @classmethod
    def from_json(cls, text: str) -> "Shot":
        """Raises ValueError if the text is damaged."""
        return _adapter().validate_python(json.loads(text))


def _plain(value: Any) -> Any:
    """Fields go by name, so that a later release can add some."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


@cache
def _adapter() -> "TypeAdapter[Shot]":
    from pydantic import TypeAdapter  # slow to import, and only a stored shot needs it

    return TypeAdapter(Shot)
