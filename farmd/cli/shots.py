"""`farmd shots`: list and steer the user's queue. Any of these commands also wakes a stopped queue."""

import argparse
import contextlib
import json
import os
import re
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from farmd.cli import shot_views
from farmd.cli.options import for_argparse, whole_number
from farmd.connect.address import daemon_address
from farmd.connect.lease import refusal
from farmd.connect.preview import preview
from farmd.connect.transport import Connection
from farmd.protocol import MAX_PRIORITY, FarmdError, TryAgainError, UnavailableError, UsageError
from farmd.render.rules.entries import Action, Request
from farmd.render.rules.ranges import name_frames, parse_frames
from farmd.render.rules.spec import Spec
from farmd.shots import specs
from farmd.shots.database import damaged_files
from farmd.shots.entry import Entry, find, with_finish_times
from farmd.shots.folder import has_runner, queue_folder, write_failure
from farmd.shots.launch import ensure_runner
from farmd.shots.store import Store
from farmd.states import ShotState
from farmd.text import printable
from farmd.waiting import wait_until
from farmd.wrapper.reporter import Reporter, say

if TYPE_CHECKING:
    from farmd.cli.shot_details import Details

_LOOK_EVERY_S, _LOOK_AT_DISK_S = 0.1, 2
_TAKING_S, _STOP_S, _TELL_DAEMON_S = 20, 60, 3
_SHOT_HELP = "a shot's id, the start of its id, or its name"
_UNDO_HELP = "bring back the pictures and the movie that a shot replaced"


def warn_of_damage(store: Store) -> None:
    """Every time, since it may have been the runner that found the damage, with nobody watching."""
    for path in damaged_files(store.folder):
        say(
            f"warning: your queue was damaged, and has been set aside as {path}. No picture was touched. "
            "Submit any missing shot again with --resume, and delete that file to end this warning"
        )


def _spec(store: Store, entry: Entry) -> Spec:
    try:
        return specs.unpack(store.spec(entry.id))
    except specs.UnreadableError as error:
        raise UnavailableError(f"{entry.title}: {error}") from None


def _details(store: Store, entry: Entry) -> "Details":
    from farmd.cli.shot_details import Details  # the plain listing loads none of the rendering code

    return Details(store.folder, entry, _spec(store, entry))


def _until(store: Store, entry: Entry, condition: Callable[[Entry], bool], limit_s: float) -> Entry:
    """The shot as it stands once the condition holds, or else at the limit."""

    def holds() -> bool:
        nonlocal entry
        ensure_runner(store)
        return condition(entry := store.get(entry.id))

    wait_until(holds, limit_s, _LOOK_EVERY_S)
    return entry


def _ask(store: Store, entry: Entry, action: Action, **details: Any) -> Entry:
    """The shot once it has taken the request. Raises TryAgainError if it has not, though it will later."""
    asked = store.ask(entry.id, Request(action, time.time(), **details))
    entry = _until(store, asked, lambda now: now.summary.request_taken >= asked.last_request, _TAKING_S)
    if entry.summary.request_taken < asked.last_request and action != Action.CANCEL:
        raise TryAgainError(f"{entry.title} has not answered yet; the request is stored, and still holds")
    return entry


def _tell(entry: Entry, text: str) -> None:
    print(printable(f"{entry.title} {text}"))


def _show(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    details = _details(store, entry)
    print(
        json.dumps(details.as_json(), indent=2)
        if options.json
        else "\n".join(map(printable, details.lines()))
    )


def _pause(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    summary = _ask(store, entry, Action.PAUSE).summary
    if not summary.pause_asked or not summary.frames_left:
        _tell(entry, "has just ended" if summary.is_ended else "is ending, so there is nothing to pause")
    else:
        _tell(entry, "is pausing; its running frames finish first" if summary.is_pausing else "is paused")


def _require_record(store: Store, entry: Entry) -> None:
    """Without it, a shot that is taken up again would render every frame, over its finished pictures."""
    if entry.is_over and entry.summary.frames_done and not (details := _details(store, entry)).state.verdicts:
        raise UsageError(
            f"{entry.title} has lost its record in {details.shot.spec.logs}; "
            "submit it again, with --frames for the frames that you want or with --skip-existing"
        )


def _resume(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    _require_record(store, entry)
    summary = _ask(store, entry, Action.RESUME).summary
    _tell(entry, f"failed again: {summary.reason}" if summary.state == ShotState.FAILED else "goes on")


def _stopped(store: Store, entry: Entry) -> Entry:
    return _until(store, _ask(store, entry, Action.CANCEL), lambda now: now.is_over, _STOP_S)


def _cancel(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    summary = _stopped(store, entry).summary
    state = "is cancelled" if summary.state == ShotState.CANCELLED else "ended first"
    state = state if summary.is_ended else "is being cancelled"
    _tell(entry, f"{state}, with {shot_views.progress(summary)} done; its pictures stay")


def _priority(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    # An admin may have set a limit, and a request beyond it would fail the shot.
    request = {"priority": options.priority}
    connection = Connection(daemon_address(_spec(store, entry).url))
    with contextlib.suppress(OSError), contextlib.closing(connection):
        if (reply := preview(connection, request)).status == 403:
            raise refusal(request, reply.status, reply.body)
    _ask(store, entry, Action.PRIORITY, priority=options.priority)
    _tell(entry, f"has priority {options.priority}")


def _redo_range(store: Store, entry: Entry, frames: str, accept: list[str]) -> Entry:
    """With the scene as it is now."""
    # The plain listing loads none of the rendering code.
    from farmd.render.frozen import make_lasting
    from farmd.render.scene.planning import ask_again
    from farmd.render.sealing import sealed

    spec, chosen = _spec(store, entry), parse_frames(frames)
    if outside := set(chosen) - set(parse_frames(spec.frames)):
        raise UsageError(f"{entry.title} has no {name_frames([*outside])}; it has {spec.frames}")
    _require_record(store, entry)
    if not spec.scene.files:
        return _ask(store, entry, Action.REDO, frames=frames)
    if gone := next((path for path in spec.scene.files if not os.path.exists(path)), None):
        raise UsageError(f"a redo of a range takes the scene as it is now, and {gone} is gone")
    plan = partial(ask_again, spec._replace(accept=(*spec.accept, *accept)), chosen, Reporter().warn)
    try:
        return _ask(store, entry, Action.REDO, frames=frames, scene=sealed(plan(), plan, say).spec.scene)
    finally:
        with contextlib.suppress(OSError):  # only now, or the shot's last process might clear it as it leaves
            make_lasting(entry.id)


def _redo(store: Store, entry: Entry, options: argparse.Namespace) -> None:
    frames, summary = ",".join([*options.range, *options.frames]), entry.summary
    if frames:
        what = f"{name_frames(parse_frames(frames))} again"
        entry = _redo_range(store, entry, frames, options.accept)
    elif summary.frames_failed or summary.state in (ShotState.FAILED, ShotState.CANCELLED):
        _require_record(store, entry)
        also = ", and the frames that it never got to" if summary.is_ended and summary.frames_left else ""
        what, entry = f"what failed again{also}", _ask(store, entry, Action.REDO)
    else:
        _tell(entry, "has no failed frames; to render others again, name them, as in 12-20")
        return
    _tell(entry, f"renders {what}{' once it is resumed' * entry.summary.pause_asked}")


def _remove(store: Store, entry: Entry, _: argparse.Namespace) -> None:
    if entry.summary.state == ShotState.RENDERING:
        raise UsageError(f"{entry.title} is rendering; stop it first with `farmd shots cancel {entry.id}`")
    if not entry.is_over:
        entry = _stopped(store, entry)
    _until(store, entry, lambda now: now.closed, _TELL_DAEMON_S)  # or it would return to the dashboard
    spec = None
    with contextlib.suppress(UnavailableError):  # a shot that cannot be read can still be removed
        spec = _spec(store, entry)
    if not store.remove(entry.id):
        raise TryAgainError(f"{entry.title} has not stopped yet; try again")
    if spec:
        with contextlib.suppress(OSError), contextlib.closing(Connection(daemon_address(spec.url))) as daemon:
            daemon.call("DELETE", f"/shots/{entry.id}")
    _tell(entry, "is removed; its pictures and logs stay")


def _why_it_rests(store: Store, entry: Entry) -> str | None:
    if cause := write_failure(store.folder):
        return f"cannot be followed, since nothing can be saved in {store.folder} ({cause})"
    reason = f": {entry.summary.reason}" if entry.summary.reason else ""
    return f"is paused{reason}" if entry.summary.state == ShotState.PAUSED else None


def _wait(store: Store, entry: Entry, _: argparse.Namespace) -> int:
    told = None
    while not entry.is_over:
        if (why := _why_it_rests(store, entry)) and why != told:
            say(f"{entry.title} {why}; waiting")
        told, entry = why, _until(store, entry, lambda now: now.is_over, _LOOK_AT_DISK_S)
    _until(store, entry, lambda now: now.closed, _TELL_DAEMON_S)
    summary = entry.summary
    reason = f" ({summary.reason})" if summary.reason else ""
    say(f"{entry.title}: {summary.state}{reason}; frames done: {shot_views.progress(summary)}")
    with contextlib.suppress(FarmdError):
        for line in _details(store, entry).problems():
            say(line)
    if summary.movie:
        say(f"movie: {summary.movie}")
    return summary.exit_status or 0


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
    undo = subparsers.add_parser("undo", help=_UNDO_HELP, description=_UNDO_HELP)
    undo.add_argument("shot", metavar="SHOT", help=f"{_SHOT_HELP}; also of a `farmd render`")
    verbs["show"].add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    number = for_argparse(whole_number(-MAX_PRIORITY, MAX_PRIORITY))
    verbs["priority"].add_argument("priority", metavar="N", type=number, help="a shot starts with 0")
    verbs["redo"].add_argument("range", metavar="RANGE", nargs="*", help="such as 12-20,31")
    verbs["redo"].add_argument("--frames", metavar="RANGE", action="append", default=[], help="the same")
    accept = "render a range in spite of this fault of the scene"
    verbs["redo"].add_argument("--accept", metavar="KIND", action="append", default=[], help=accept)
    if argv[:1] == ["redo"]:  # argparse would take -2--1 for an option, and a range may start with a comma
        argv = [*argv[:2], *(re.sub(r"^(?=-\d)", ",", word) for word in argv[2:])]
    return parser.parse_args(argv)


def _wake(store: Store) -> list[Entry]:
    """The queue as it stands, after starting a runner if it needs one."""
    entries = store.entries()
    warn_of_damage(store)
    had_runner = bool(entries) and has_runner(store.folder)
    try:
        if ensure_runner(store) and not all(each.is_over for each in entries):
            say("your queue had stopped, and goes on now")
    except UnavailableError as error:
        say(f"warning: {error}")
    if not had_runner:
        entries = [each._replace(summary=each.summary.without_process()) for each in entries]
    return with_finish_times(entries, time.time())


def main(argv: list[str]) -> int:
    options, store = _parse(argv), Store(queue_folder())
    entries = _wake(store)
    if options.verb == "undo":
        from farmd.cli.undo import undo  # the plain listing loads none of the rendering code

        return undo(entries, options.shot)
    if options.verb:
        chosen = {each.id: each for each in (find(entries, text) for text in options.shots)}
        statuses = [_VERBS[options.verb][0](store, each, options) for each in chosen.values()]
        return next(filter(None, statuses), 0)
    if options.json:
        print(json.dumps(list(map(shot_views.as_json, entries)), indent=2))
    else:
        shot_views.print_queue(entries, options.all)
    return 0
