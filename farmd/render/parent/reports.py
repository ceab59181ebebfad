"""Tells the daemon about shots, and brings back its requests to pause, resume or cancel them."""

import contextlib
import json
import secrets
import threading
from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from farmd.connect.address import daemon_address
from farmd.connect.transport import Connection
from farmd.protocol import MAX_FRAMES, MAX_FRAMES_REPORTED, MAX_REPORT_BYTES, MAX_SENTENCE_CHARS
from farmd.render.parent.events import FrameReport, FrameState, Listener, ShotStatus
from farmd.render.rules.ranges import chunks, parse_frames
from farmd.render.shot import Shot
from farmd.wrapper.request import as_label

if TYPE_CHECKING:
    from farmd.render.parent.engine import Engine

_ROUND_S, _CLOSE_S = 0.5, 8
# While the daemon is away, older previews are dropped, so that memory stays bounded.
_PREVIEWS_KEPT = 500


def _sentence(text: str | None) -> str | None:
    return text and text.encode(errors="replace").decode()[:MAX_SENTENCE_CHARS]


def _frame_body(frame: FrameReport) -> dict[str, Any]:
    state: str = "waiting" if frame.state is FrameState.QUEUED else frame.state
    if frame.state is FrameState.DONE:
        state = "suspect" if frame.warnings else "done" if frame.checked else "unchecked"
    return {
        "frame": frame.frame,
        "state": state,
        "reason": _sentence("; ".join(frame.warnings) or frame.reason),
        "tries": frame.tries,
        "gpus": frame.gpu_indexes,
        "duration_s": frame.seconds,
        "peak_memory_mib": frame.peak_memory_mib,
        "log": _sentence(frame.log),
    }


@dataclass
class _Known:
    """All that has been said of a shot, since a daemon that lost its database needs it again."""

    shot: Shot
    status: ShotStatus | None = None
    frames: dict[int, FrameReport] = field(default_factory=dict)
    unsent: dict[int, None] = field(default_factory=dict)  # frames, in the order in which they changed
    sent: ShotStatus | None = None  # None: the daemon does not have this shot

    def start_over(self) -> None:
        self.sent, self.unsent = None, dict.fromkeys(self.frames)


class Reports(Listener):
    """The sending has a thread of its own, so a slow or absent daemon never holds up a frame."""

    def __init__(self, url: str | None) -> None:
        self._runner, self._address = secrets.token_hex(8), daemon_address(url)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._known: dict[str, _Known] = {}
        self._previews: deque[tuple[str, int, bytes]] = deque(maxlen=_PREVIEWS_KEPT)
        self._requests: dict[str, str] = {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def shot_changed(self, shot: Shot, status: ShotStatus) -> None:
        with self._lock:
            self._known.setdefault(shot.id, _Known(shot)).status = status

    def frame_changed(self, shot: Shot, frame: FrameReport) -> None:
        with self._lock:
            known = self._known.setdefault(shot.id, _Known(shot))
            known.frames[frame.frame], known.unsent[frame.frame] = frame._replace(preview=None), None
            if frame.preview:
                self._previews.append((shot.id, frame.frame, frame.preview))

    def is_reporting(self, shot_id: str) -> bool:
        """False once the shot has ended and the daemon has all of it."""
        return shot_id in self._known

    def take_requests(self) -> dict[str, str]:
        """`pause`, `resume` or `cancel`, by shot. The daemon repeats each until it is carried out."""
        with self._lock:
            requests, self._requests = self._requests, {}
        return requests

    def tick(self, engine: "Engine") -> None:
        actions = {"pause": engine.pause, "resume": engine.resume, "cancel": engine.cancel}
        for shot_id, request in self.take_requests().items():
            if request in actions:
                actions[request](shot_id)

    def close(self) -> None:
        """Send what is left, if the daemon takes it within a few seconds."""
        self._closing.set()
        self._thread.join(_CLOSE_S)

    def _run(self) -> None:
        with contextlib.closing(Connection(self._address)) as http:
            last = False
            while not last:
                last = self._closing.wait(_ROUND_S)
                with contextlib.suppress(OSError):
                    self._round(http)

    def _round(self, http: Connection) -> None:
        with self._lock:
            shots, previews = list(self._known.values()), len(self._previews)
        if not (shots or previews):
            return
        for known in shots:
            while self._send_changes(http, known):
                pass
        for _ in range(previews):
            shot_id, frame, picture = preview = self._previews.popleft()
            try:
                http.call("PUT", f"/shots/{shot_id}/previews/{frame}", picture)
            except OSError:
                self._previews.append(preview)
                raise
        heard = http.call("POST", f"/runners/{self._runner}")
        # A 1.0.0 daemon that has not been restarted knows nothing of shots.
        requests, remembered = heard.fields.get("requests", {}), heard.fields.get("shots", ())
        with self._lock:
            self._requests = requests
            for shot_id, known in list(self._known.items()):
                if known.sent and known.sent.ended and known.sent is known.status and not known.unsent:
                    del self._known[shot_id]
                elif known.sent and heard.status == 200 and shot_id not in remembered:
                    known.start_over()

    def _send_changes(self, http: Connection, known: _Known) -> bool:
        """One report. True if another should follow at once."""
        with self._lock:
            status = known.status
            if status is None or (status is known.sent and not known.unsent):
                return False
            batch = [known.frames[frame] for frame in islice(known.unsent, MAX_FRAMES_REPORTED)]
            unsent = len(known.unsent)
        bodies = list(map(_frame_body, batch))
        while len(json.dumps(bodies)) > MAX_REPORT_BYTES // 4:  # the rest is for the ranges
            del batch[len(batch) // 2 :], bodies[len(batch) :]
        has_more = unsent > len(batch)
        body = self._shot_body(known, status) | {"frames": bodies}
        if has_more and status.ended:  # the end is announced with its counts, so it goes last
            body["state"] = "rendering"
        answer = http.call("PUT", f"/shots/{known.shot.id}", body).status
        with self._lock:
            if answer == 404 and known.sent:  # the daemon has lost its database
                known.start_over()
                return True
            if answer != 204:
                return False
            known.sent = status
            for frame in batch:
                if known.frames[frame.frame] is frame:
                    del known.unsent[frame.frame]
        return has_more

    def _shot_body(self, known: _Known, status: ShotStatus) -> dict[str, Any]:
        shot = known.shot
        spans = () if known.sent else chunks(sorted(parse_frames(shot.frames)), MAX_FRAMES, stepped=True)
        return {
            "runner": self._runner,
            "name": as_label(shot.name),
            "state": status.state,
            "ranges": [[span[0], span[-1], span.step] for span in spans],
            "priority": status.priority,
            "foreground": not shot.stored,
            "fps": shot.fps,
            "frames_per_hour": status.frames_per_hour,
            "left_s": status.left_s,
            "note": _sentence(status.reason),
            "logs": _sentence(shot.logs),
            "movie": _sentence(status.movie),
            "ended_at": status.ended_at,
        }
