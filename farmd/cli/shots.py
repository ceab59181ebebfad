"""`farmd shots`: list and steer the user's queue. Any of these commands also wakes a stopped queue."""

import argparse
import contextlib
import json
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from farmd.cli import shot_views
from farmd.cli.options import for_argparse, whole_number
from farmd.connect.address import daemon_address
from farmd.connect.lease import refusal
from farmd.connect.preview import preview
from farmd.connect.transport import Connection
from farmd.protocol import MAX_PRIORITY, FarmdError, TryAgainError, UnavailableError, UsageError
from farmd.render.rules.ranges import name_frames, parse_frames
from farmd.shots import entry as commands
from farmd.shots.database import damaged_files
from farmd.shots.entry import Entry, find, with_finish_times
from farmd.shots.folder import queue_folder
from farmd.shots.launch import ensure_runner
from farmd.shots.store import Store
from farmd.text import printable
from farmd.wrapper.reporter import say

if TYPE_CHECKING:
    from farmd.render.parent.events import FrameReport
    from farmd.render.shot import Shot

_LOOK_EVERY_S = 0.1
_OBEY_S, _STOP_S, _TELL_DAEMON_S = 20, 60, 3
_SHOT_HELP = "a shot's id, the start of its id, or its name"


def warn_of_damage(store: Store) -> None:
    """Every time, since it may have been the runner that found the damage, with nobody watching."""
    for path in damaged_files(store.folder):
        say(
            f"warning: your queue was damaged, and has been set aside as {path}. No picture was touched. "
            "Submit any missing shot again with --resume, and delete that file to end this warning"
        )


def _shot(store: Store, entry: Entry) -> "Shot":
    # Imported here, so that the plain listing loads none of the rendering code.
    from farmd.shots import specs

    try:
        return specs.unpack(store.spec(entry.id))
    except specs.UnreadableError as error:
        raise UnavailableError(f"{entry.title}: {error}") from None


def _shot_and_frames(store: Store, entry: Entry) -> "tuple[Shot, dict[int, FrameReport]]":
    from farmd.render.parent.record import read_frames

    shot = _shot(store, entry)
    return shot, read_frames(shot)


def _until(store: Store, entry: Entry, condition: Callable[[Entry], bool], limit_s: float) -> Entry:
    """The shot as it stands once the condition holds, or else at the limit."""
    deadline = time.monotonic() + limit_s
    while not condition(entry) and time.monotonic() < deadline:
        ensure_runner(store)
        time.sleep(_LOOK_EVERY_S)
        entry = store.get(entry.id)
    return entry


def _order(store: Store, entry: Entry, command: Callable[[Entry], Entry]) -> Entry:
    """The order is stored first, so it holds even if the runner is slow to act on it."""
    changed = store.change(entry.id, command)
    return _until(store, changed, lambda now: now.ended or now.obeyed >= changed.revision, _OBEY_S)


def _tell(entry: Entry, text: str) -> None:
    print(printable(f"{entry.title} {text}"))


def _show(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    shot, frames = _shot_and_frames(store, entry)
    if options.json:
        print(json.dumps(shot_views.details(entry, shot, frames), indent=2))
    else:
        print("\n".join(map(printable, shot_views.describe(entry, shot, frames))))


def _pause(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    entry = _order(store, entry, commands.paused)
    running = "; its running frames finish first" if entry.frames_rendering else ""
    _tell(entry, "has just ended" if entry.ended else f"is paused{running}")


def _require_record(store: Store, entry: Entry) -> None:
    """Without it, a shot that is taken up again would render every frame, over its finished pictures."""
    if entry.ended and entry.frames_done:
        shot, frames = _shot_and_frames(store, entry)
        if not frames:
            raise UsageError(
                f"{entry.title} has lost its record in {shot.logs}; "
                "submit it again, with --frames for the frames that you want or with --skip-existing"
            )


def _resume(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    _require_record(store, entry)
    entry = _order(store, entry, commands.resumed)
    _tell(entry, f"failed again: {entry.reason}" if entry.state == "failed" else "goes on")


def _stopped(store: Store, entry: Entry) -> Entry:
    return _until(store, store.change(entry.id, commands.cancelled), lambda now: now.ended, _STOP_S)


def _cancel(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    entry = _stopped(store, entry)
    state = (
        "is being cancelled" if not entry.ended else "is cancelled" if entry.state == "cancelled" else None
    )
    _tell(entry, f"{state or 'ended first'}, with {shot_views.progress(entry)} done; its pictures stay")


def _priority(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    # An admin may have set a limit, and a request beyond it would fail the shot.
    request = {"priority": options.priority}
    connection = Connection(daemon_address(_shot(store, entry).url))
    with contextlib.suppress(OSError), contextlib.closing(connection):
        if (reply := preview(connection, request)).status == 403:
            raise refusal(request, reply.status, reply.body)
    _order(store, entry, lambda now: commands.with_priority(now, options.priority))
    _tell(entry, f"has priority {options.priority}")


def _redo(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    frames = ",".join([*options.range, *options.frames]) or None
    if frames:
        shot, chosen = _shot(store, entry), parse_frames(frames)
        if strangers := set(chosen) - set(parse_frames(shot.frames)):
            raise UsageError(f"{entry.title} has no {name_frames([*strangers])}; it has {shot.frames}")
        what = name_frames(chosen)
    elif entry.frames_failed or entry.state in ("failed", "cancelled"):
        what = "what failed"
    else:
        _tell(entry, "has no failed frames; to render others again, name them, as in 12-20")
        return
    _require_record(store, entry)
    also = ", and the frames that it never got to" if entry.ended and entry.frames_left else ""
    entry = _order(store, entry, lambda now: commands.redone(now, frames))
    _tell(entry, f"renders {what} again{also}{' once it is resumed' if entry.state == 'paused' else ''}")


def _remove(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    if entry.state == "rendering" or entry.frames_rendering:
        raise UsageError(f"{entry.title} is rendering; stop it first with `farmd shots cancel {entry.id}`")
    if not entry.ended:
        entry = _stopped(store, entry)
    _until(store, entry, lambda now: now.closed, _TELL_DAEMON_S)  # or it would return to the dashboard
    shot = None
    with contextlib.suppress(UnavailableError):  # a shot that cannot be read can still be removed
        shot = _shot(store, entry)
    if not store.remove(entry.id):
        raise TryAgainError(f"{entry.title} has not stopped yet; try again")
    if shot:
        with contextlib.suppress(OSError), contextlib.closing(Connection(daemon_address(shot.url))) as daemon:
            daemon.call("DELETE", f"/shots/{entry.id}")
    _tell(entry, "is removed; its pictures and logs stay")


def _wait(store: Store, entry: Entry, _: argparse.Namespace) -> int:
    if entry.state == "paused":
        say(f"{entry.title} is paused{f': {entry.reason}' if entry.reason else ''}; waiting")
    entry = _until(store, entry, lambda now: now.ended, float("inf"))
    _until(store, entry, lambda now: now.closed, _TELL_DAEMON_S)
    reason = f" ({entry.reason})" if entry.reason else ""
    say(f"{entry.title}: {entry.state}{reason}; frames done: {shot_views.progress(entry)}")
    with contextlib.suppress(FarmdError):
        for line in shot_views.problems(entry, *_shot_and_frames(store, entry)):
            say(line)
    if entry.movie:
        say(f"movie: {entry.movie}")
    return entry.exit_status or 0


_VERBS: dict[str, tuple[Callable[[Store, Entry, argparse.Namespace], int | None], str]] = {
    "show": (_show, "show a shot's command, its failed frames and their reasons"),
    "pause": (_pause, "let the running frames finish, and start no more"),
    "resume": (_resume, "go on with a shot that was paused, was cancelled or could not go on"),
    "cancel": (_cancel, "stop a shot now"),
    "priority": (_priority, "change a shot's priority; higher goes first"),
    "wait": (_wait, "wait for a shot to end, and exit as `farmd render` would have"),
    "redo": (_redo, "render the failed frames again, or a range"),
    "remove": (_remove, "take a shot off the list and the dashboard"),
}
_TAKE_ONE_SHOT = ("show", "priority", "redo")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="farmd shots",
        description="List or steer the shots that you have submitted. No command deletes a picture.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print every shot as JSON")
    parser.add_argument("--all", action="store_true", help="also list the shots that ended long ago")
    subparsers = parser.add_subparsers(dest="verb", metavar="VERB")
    verbs = {}
    for name, (_, summary) in _VERBS.items():
        verb = verbs[name] = subparsers.add_parser(name, help=summary, description=summary)
        verb.add_argument(
            "shots", metavar="SHOT", nargs=1 if name in _TAKE_ONE_SHOT else "+", help=_SHOT_HELP
        )
    verbs["show"].add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    number = for_argparse(whole_number(-MAX_PRIORITY, MAX_PRIORITY))
    verbs["priority"].add_argument("priority", metavar="N", type=number, help="a shot starts with 0")
    verbs["redo"].add_argument("range", metavar="RANGE", nargs="*", help="such as 12-20,31")
    verbs["redo"].add_argument("--frames", metavar="RANGE", action="append", default=[], help="the same")
    if argv[:1] == ["redo"]:  # argparse would take -2--1 for an option, and a range may start with a comma
        argv = [*argv[:2], *(re.sub(r"^(?=-\d)", ",", word) for word in argv[2:])]
    return parser.parse_args(argv)


def _wake(store: Store) -> list[Entry]:
    """The queue as it stands, after starting a runner if it needs one."""
    entries = store.entries()
    warn_of_damage(store)
    try:
        if not ensure_runner(store):
            return with_finish_times(entries, time.time())
        if any(not each.ended for each in entries):
            say("your queue had stopped, and goes on now")
    except UnavailableError as error:
        say(f"warning: {error}")
    # What the dead runner last wrote is no longer true.
    stopped = (each._replace(finish_at=None, frames_rendering=0) for each in entries)
    return commands.in_turn(
        each._replace(state="queued") if each.state == "rendering" else each for each in stopped
    )


def main(argv: list[str]) -> int:
    options, store = _parse(argv), Store(queue_folder())
    entries = _wake(store)
    if options.verb:
        chosen = {each.id: each for each in (find(entries, text) for text in options.shots)}
        statuses = [_VERBS[options.verb][0](store, each, options) for each in chosen.values()]
        return next(filter(None, statuses), 0)
    if options.json:
        print(json.dumps(list(map(shot_views.as_json, entries)), indent=2))
    else:
        shot_views.print_queue(entries, options.all)
    return 0
