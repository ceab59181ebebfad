"""What follows a shot's last frame: its movie, and then the user's command.

The listeners hear that the shot has ended only afterwards. So a runner that is killed meanwhile finds the
shot unfinished and comes here again, and nobody is told of a movie that does not exist.
"""

import contextlib
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from farmd.render import channel
from farmd.render.outputs import flush_files
from farmd.render.parent.events import FrameReport, FrameState, Listener, ShotState, ShotStatus
from farmd.render.pictures import movie
from farmd.render.rules.ranges import count_frames, name_frames, parse_frames
from farmd.render.shot import Shot

if TYPE_CHECKING:
    from farmd.render.parent.engine import Engine

Value = TypeVar("Value")

_USUAL_FPS = 24
_MOVIES_AT_ONCE = 2
_EXIT_NO_MOVIE = 1
# A queued shot counts as ended this long after its command began, since that may be an upload of hours.
_COMMAND_AWAITED_S = 10


def _in_background(work: Callable[[], Value]) -> "Future[Value]":
    """On a thread that, unlike an executor's, does not keep the process alive."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _with_note(status: ShotStatus, note: str) -> ShotStatus:
    return status._replace(reason="; ".join(filter(None, (status.reason, note))))


def _variables(shot: Shot, status: ShotStatus) -> dict[str, str]:
    values = {
        "FARMD_SHOT_ID": shot.id,
        "FARMD_SHOT_NAME": shot.name,
        "FARMD_SHOT_STATE": status.state,
        "FARMD_SHOT_REASON": (status.reason or "").replace("\0", ""),
        "FARMD_SHOT_LOGS": shot.logs,
        "FARMD_SHOT_MOVIE": status.movie or "",
        "FARMD_FRAMES_TOTAL": status.frames_total,
        "FARMD_FRAMES_DONE": status.frames_done,
        "FARMD_FRAMES_FAILED": status.frames_failed,
    }
    return {name: str(value) for name, value in values.items()}


@dataclass(eq=False)
class _Ending:
    shot: Shot
    status: ShotStatus
    frames: dict[int, FrameReport]
    needs_movie: bool
    needs_command: bool
    encoder: "subprocess.Popen[bytes] | None" = None
    encoding: "Future[movie.Result] | None" = None
    command: "Future[int] | None" = None
    awaited_until: float = float("inf")

    @property
    def marker(self) -> str:
        """It exists while the command runs. One that shuts the machine down must not run again at boot."""
        return os.path.join(self.shot.logs, f"on-done-{self.shot.id}.json")

    @property
    def draft_key(self) -> str:
        """It stays the same when the shot is resumed. In a queue, two shots may have one command."""
        return self.shot.id if self.shot.stored else self.shot.hash[:8]

    @property
    def last_frame_at(self) -> float:
        return max((each.at or 0 for each in self.frames.values()), default=0)

    def write_marker(self) -> None:
        with contextlib.suppress(OSError), open(self.marker, "w", encoding="utf-8") as file:
            json.dump([self.last_frame_at, self.status], file)
        flush_files([self.marker])

    def read_marker(self) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError), open(self.marker, "rb") as file:
            last_frame_at, (state, *fields) = json.load(file)
            if last_frame_at == self.last_frame_at:
                self.status = ShotStatus(ShotState(state), *fields)
                self.needs_movie = self.needs_command = False

    def remove_marker(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self.marker)

    def why_no_movie(self) -> str | None:
        status = self.status
        if not status.frames_done:
            return "no frame is done"
        if not any(each.files for each in self.frames.values() if each.state == FrameState.DONE):
            return "farmd does not know the pictures' files; name them with --output"
        stopped_early = status.frames_done + status.frames_failed < status.frames_total
        if stopped_early and os.path.exists(str(self.shot.movie)):
            return "the shot stopped early, so the earlier movie is kept"
        return None

    def start_movie(self) -> None:
        shot, done = self.shot, (each for each in self.frames.values() if each.state == FrameState.DONE)
        files = {each.frame: each.files[0] for each in done if each.files}
        pictures = [(frame, files.get(frame)) for frame in sorted(parse_frames(shot.frames))]
        fps = shot.fps or _USUAL_FPS
        request = movie.Request(str(shot.movie), fps, pictures, shot.prepared.env, self.draft_key)
        encoder = self.encoder = channel.start_helper(
            "farmd.render.pictures.movie", stderr=subprocess.DEVNULL, umask=shot.umask
        )

        def encode() -> movie.Result:
            assert encoder.stdin
            assert encoder.stdout
            with encoder:
                channel.send(encoder.stdin, request)
                return next(channel.receive(encoder.stdout), movie.Result("the image reader crashed"))

        self.encoding = _in_background(encode)

    def run_command(self) -> int:
        shot, env = self.shot, self.shot.prepared.env | _variables(self.shot, self.status)
        with contextlib.ExitStack() as stack:
            streams: dict[str, Any] = {}
            if shot.stored:
                self.write_marker()
                streams = {"stdin": subprocess.DEVNULL}
                with contextlib.suppress(OSError):  # the runner's own log will do
                    log = stack.enter_context(open(os.path.join(shot.logs, "on-done.log"), "ab"))
                    streams |= {"stdout": log, "stderr": log}
            return subprocess.call(
                str(shot.on_done), shell=True, cwd=shot.folder, env=env, umask=shot.umask, **streams
            )


class Endings(Listener):
    """Stands between the shots and the engine's listeners. The work is done in other processes."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._frames: dict[str, dict[int, FrameReport]] = {}
        self._commands: list[_Ending] = []  # those that run, which may be long after their shots have ended
        self._published: dict[str, _Ending] = {}  # their markers stay until the runner has saved their ends
        self.pending: dict[str, _Ending] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self.pending or self._commands)

    def message(self, shot: Shot, text: str, important: bool) -> None:
        self._listener.message(shot, text, important)

    def step(self, shot: Shot, text: str) -> None:
        self._listener.step(shot, text)

    def frame_changed(self, shot: Shot, frame: FrameReport) -> None:
        if shot.movie or shot.on_done:
            self._frames.setdefault(shot.id, {})[frame.frame] = frame._replace(preview=None)
        self._listener.frame_changed(shot, frame)

    def shot_changed(self, shot: Shot, status: ShotStatus) -> None:
        if earlier := self._published.pop(shot.id, None):  # it has been redone already
            earlier.remove_marker()
        if status.ended:
            is_cancelled = status.state == ShotState.CANCELLED
            needs_movie = bool(shot.movie) and not is_cancelled
            needs_command = bool(shot.on_done) and (shot.stored or not is_cancelled)  # not after Ctrl+C
            ending = _Ending(shot, status, self._frames.pop(shot.id, {}), needs_movie, needs_command)
            if needs_movie or needs_command:
                ending.read_marker()
                self.pending[shot.id] = ending
                doing = "making the movie" if ending.needs_movie else "running the --on-done command"
                status = status._replace(
                    state=ShotState.RENDERING, reason=doing, ended_at=None, exit_status=None
                )
        self._listener.shot_changed(shot, status)

    def tick(self, engine: "Engine") -> None:
        self._listener.tick(engine)  # a runner saves here
        self._remove_markers()
        for ending in [each for each in self._commands if each.command and each.command.done()]:
            self._commands.remove(ending)
            self._command_ended(ending)
        for ending in list(self.pending.values()):
            self._advance(ending)

    def _advance(self, ending: _Ending) -> None:
        if ending.needs_movie:
            self._advance_movie(ending)
        if ending.needs_movie:
            return
        if ending.needs_command:
            ending.needs_command, ending.command = False, _in_background(ending.run_command)
            self._commands.append(ending)
            if ending.shot.stored:
                ending.awaited_until = time.monotonic() + _COMMAND_AWAITED_S
        elif ending not in self._commands or time.monotonic() > ending.awaited_until:
            self._publish(ending)

    def _publish(self, ending: _Ending) -> None:
        del self.pending[ending.shot.id]
        self._listener.shot_changed(ending.shot, ending.status._replace(ended_at=time.time()))
        self._published[ending.shot.id] = ending

    def _remove_markers(self) -> None:
        while self._published:
            self._published.popitem()[1].remove_marker()

    def _advance_movie(self, ending: _Ending) -> None:
        under_way = sum(each.needs_movie and bool(each.encoding) for each in self.pending.values())
        try:
            if not ending.encoding and (why := ending.why_no_movie()):
                self._movie_ended(ending, movie.Result(why))
            elif ending.encoding and ending.encoding.done():
                self._movie_ended(ending, ending.encoding.result())
            elif not ending.encoding and under_way < _MOVIES_AT_ONCE:
                self.message(ending.shot, "making the movie", False)
                ending.start_movie()
        except OSError as error:
            self._movie_ended(ending, movie.Result(str(error)))

    def _movie_ended(self, ending: _Ending, result: movie.Result) -> None:
        shot, status, ending.needs_movie = ending.shot, ending.status, False
        if result.failure:
            status = status._replace(state=ShotState.FAILED, exit_status=status.exit_status or _EXIT_NO_MOVIE)
            notes = [f"the movie was not made: {result.failure}"]
        else:
            status, frames = status._replace(movie=shot.movie), parse_frames(shot.frames)
            rate = f"{shot.fps or _USUAL_FPS:.5g} a second" + ("" if shot.fps else " (--fps changes that)")
            gaps = "; it has only the frames that you asked for, so it is shorter than the scene"
            made = f"made {shot.shown(str(shot.movie))}: {count_frames(len(frames))} at {rate}"
            self.message(shot, made + gaps * (max(frames) - min(frames) >= len(frames)), False)
            notes = []
            if result.holes:
                notes.append(f"the movie lacks {name_frames(result.holes)}, and repeats a neighbour there")
            if result.resized:
                notes.append(f"{name_frames(result.resized)} had another size, and got scaled in the movie")
        for note in notes:
            self.message(shot, note, True)
            status = _with_note(status, note)
        ending.status = status

    def _command_ended(self, ending: _Ending) -> None:
        assert ending.command
        error = ending.command.exception()
        if error or ending.command.result():
            note = f"the --on-done command failed ({error or f'exit status {ending.command.result()}'})"
            self.message(ending.shot, note, True)
            ending.status = _with_note(ending.status, note)

    def drop(self, shot_id: str) -> _Ending | None:
        """The shot goes on, or is left for the next runner. A command that has begun is left to finish."""
        ending = self.pending.pop(shot_id, None)
        if ending and ending.encoder:
            ending.encoder.kill()
            movie.remove_drafts(str(ending.shot.movie), ending.draft_key)
        return ending

    def cancel(self, shot_id: str, exit_status: int) -> None:
        """Only the making of a movie can still be cancelled."""
        if (ending := self.pending.get(shot_id)) and ending.needs_movie:
            self.drop(shot_id)
            self.message(ending.shot, "the movie was not made, since the shot was cancelled", True)
            status = ending.status._replace(state=ShotState.CANCELLED, exit_status=exit_status)
            self._frames[shot_id] = ending.frames
            self.shot_changed(ending.shot, status)

    def stop(self, exit_status: int) -> None:
        """For an engine that is about to return."""
        for shot_id, ending in list(self.pending.items()):
            if ending.shot.stored and ending.status.state != ShotState.CANCELLED and not ending.command:
                self.drop(shot_id)
            elif ending.needs_movie:
                self.cancel(shot_id, exit_status)
            else:
                self._publish(ending)
        self._commands.clear()
        self._remove_markers()
