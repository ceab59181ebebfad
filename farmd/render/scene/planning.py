"""From what the user typed to a shot: ask the scene, choose how to render, refuse what would lose work."""

import contextlib
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from farmd.connect.address import daemon_address
from farmd.connect.transport import Connection
from farmd.profiles.arguments import frame_flag_mistake, with_args
from farmd.profiles.hints import describe_chain, hints
from farmd.profiles.model import Profile
from farmd.protocol import UsageError
from farmd.render.pictures import movie
from farmd.render.rules.placeholders import has_frame_number
from farmd.render.rules.ranges import (
    chunks,
    count_frames,
    format_frames,
    name_chunk,
    name_frames,
    parse_frames,
)
from farmd.render.rules.spec import CardRequest, RunOptions, SceneFacts, Spec
from farmd.render.scene import warm_plan
from farmd.render.scene.command import FrameCommand
from farmd.render.scene.launch import launch_for
from farmd.render.scene.probe import ProbeError, Scene, start_probe
from farmd.render.scene.profile import current_profile_folders
from farmd.render.shot import Shot, command_hash
from farmd.renderers import SCENE_RELATIVE
from farmd.wrapper.request import as_label, inherited_labels
from farmd.wrapper.task import PreparedTask, Task, prepare_task

_FILES_SHOWN = 3

Warn = Callable[[str], None]


class Options(NamedTuple):
    """The options of `farmd render` that `farmd run` does not have."""

    frames: str | None = None
    chunk: int = 1
    retries: int = 1
    logs: str | None = None
    outputs: Sequence[str] | None = None
    skip_existing: bool = False
    resume: bool = False
    fresh: bool = False
    warm: bool | None = None
    per_card: int | Literal["auto"] | None = None
    keep_data: bool = False
    movie: str | None = None
    fps: float | None = None
    on_done: str | None = None
    live: bool = False
    accept: Sequence[str] | None = None


class Plan(NamedTuple):
    shot: Shot
    inputs: Sequence[str]  # every file that the scene or its command reads; none if the scene was not asked
    asked_at: float  # a file that changed after this may not be what the scene answered for


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise UsageError("the current folder has been deleted; change to the shot's folder") from None


def _ask_scene(
    prepared: PreparedTask, command: FrameCommand, folder: str, frames: list[int] | None, warn: Warn
) -> Scene | None:
    """Raises UsageError if the frames are neither given nor to be had from the scene."""
    why = f"the {prepared.profile.name} profile cannot ask this command for its frames"
    if missing := command.missing_scene(folder):
        why = f"there is no file {missing}"
    else:
        first = frames[0] if frames else 1
        argv = command.filled(range(first, first + 1))
        if command.has_placeholders and prepared.profile.probe.args:
            argv = with_args(prepared.profile, argv, ())  # or `-f {frame}` would read as the shot's range
        try:
            probe = start_probe(prepared, argv, folder)
            if probe and ((scene := probe.result()).frames or frames):
                return scene
        except ProbeError as error:
            if error.is_scenes_fault and command.differs_only_in_frames:
                raise UsageError(f"nothing was rendered, since {error}") from None
            why = f"the scene could not be asked for its frames and files ({error})"
            if frames:
                warn(why)
    if frames:
        return None
    raise UsageError(f"{why}; name the frames with --frames, as in --frames 1-240")


def _checked_outputs(patterns: Sequence[str] | None, frames: int) -> tuple[str, ...] | None:
    if patterns is None:
        return None
    if "none" in map(str.lower, patterns):
        if len(patterns) > 1:
            raise UsageError("--output none cannot be combined with a pattern")
        return ()
    for pattern in patterns:
        if not pattern.strip() or (frames > 1 and not has_frame_number(pattern)):
            raise UsageError(
                f"--output {pattern!r} has no place for the frame's number, so frames would overwrite each "
                "other; write it as ####, %04d, $F4 or {frame:04}, and use 'single quotes' around a $"
            )
        if os.name != "nt" and (renderer := SCENE_RELATIVE.get(pattern[:2])):
            raise UsageError(
                f"--output does not take {renderer}'s {pattern[:2]}; "
                f"write {pattern!r} as a path from this folder"
            )
    return tuple(os.path.expanduser(pattern) for pattern in patterns)


def _refuse_movie(profile: Profile, scene: Scene, items: int, resume: bool) -> None:
    if items > 1 or resume:  # the missing frames alone would replace the whole movie
        raise UsageError(
            f"the scene writes a movie ({scene.movie}, {scene.movie_file}), and each start of the renderer "
            f"would replace it; {profile.advice.pictures} and use --movie FILE, "
            "or use `farmd run` to render the movie on one card"
        )


def _check_movie(shot: Shot, path: str, scene: Scene | None) -> None:
    if scene and scene.movie:
        cure = shot.launch.prepared.profile.advice.pictures
        raise UsageError(f"--movie needs pictures, and the scene writes a movie itself; {cure}")
    if not shot.may_know_files:
        raise UsageError("--movie needs to know the pictures; name them, as in --output out/shot.####.exr")
    movie.check(path, shot.spec.env)


def _warn_of_skipping(shot: Shot, frames: Sequence[int], warn: Warn) -> None:
    if there := [frame for frame in frames if any(map(_is_picture, shot.files(frame)[:1]))]:
        warn(
            f"the scene does not overwrite pictures, and there are pictures of {name_frames(there)}; "
            f"unless this shot made them, they will fail: {shot.launch.prepared.profile.advice.overwrite}, "
            "or keep them with --skip-existing"
        )


def _is_picture(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _card_request(prepared: PreparedTask, command: FrameCommand) -> CardRequest:
    fields = prepared.task.want.fields()
    if not (fields.get("label") or inherited_labels(prepared.env).get("label")) and command.scene_name:
        fields["label"] = as_label(command.scene_name)
    chosen = {name: fields[name] for name in CardRequest._fields if name in fields}
    return CardRequest(**chosen)._replace(gpus=tuple(chosen["gpus"]) if "gpus" in chosen else None)


def _run_options(prepared: PreparedTask) -> RunOptions:
    chosen = prepared.task._asdict() | prepared.settings._asdict()
    options = RunOptions(**{name: chosen[name] for name in RunOptions._fields if name in chosen})
    return options._replace(profile_folders=current_profile_folders())


def _inputs(command: FrameCommand, folder: str, scene: Scene | None) -> list[str]:
    return list(dict.fromkeys([*command.existing_scenes(folder), *scene.inputs])) if scene else []


def _scene_facts(command: FrameCommand, folder: str, scene: Scene | None) -> SceneFacts:
    files = tuple(command.existing_scenes(folder))
    facts = SceneFacts(files, watched=files, warnings=tuple(scene.warnings) if scene else ())
    if scene is None or scene.movie:
        return facts
    return facts._replace(outputs=tuple(scene.outputs) * command.differs_only_in_frames, has_own_range=True)


def make_shot(task: Task, options: Options, warn: Warn) -> Plan:
    """Writes nothing. Raises FarmdError for all that can be known to be wrong before the first frame."""
    folder, prepared = _current_folder(), prepare_task(task)
    if os.path.realpath(prepared.env.get("PWD", folder)) != os.path.realpath(folder):
        # A renderer may look for its scene in $PWD, which is stale if a script has changed the folder.
        prepared = prepared._replace(env={**prepared.env, "PWD": folder})
    if "{" not in task.argv[0]:
        prepared.executable()  # or a mistyped renderer would be refused for its unknown frame flags
    profile, command = prepared.profile, FrameCommand(prepared.profile, task.argv)
    if command.takes_frames or not options.warm:  # a warm program of the user's own reads its frames instead
        first = command.for_chunk(range(1, 2))
        if command.has_placeholders and (mistake := frame_flag_mistake(profile, first)):
            raise UsageError(mistake)
        for hint in hints(profile, first):
            warn(hint)
    given = parse_frames(options.frames) if options.frames else None
    asked_at = time.time()
    scene = _ask_scene(prepared, command, folder, given, warn)
    text = options.frames or format_frames(scene.frames if scene else ())
    frames = parse_frames(text)
    chunk = options.chunk if command.takes_spans else 1
    if chunk < options.chunk and not options.warm:
        warn("this command renders one frame at a time; --chunk needs {start} and {end}, no {frame}")
    for warning in scene.warnings if scene else ():
        warn(warning)
    if scene and scene.movie and command.differs_only_in_frames:
        _refuse_movie(profile, scene, len(list(chunks(frames, chunk, command.takes_steps))), options.resume)
    choice = warm_plan.choose(
        profile,
        task.argv,
        warm=False if scene and scene.movie else options.warm,
        per_card=options.per_card,
        keep_data=options.keep_data,
        chunk=chunk if options.keep_data else options.chunk,
        has_placeholders=command.has_placeholders,
        frames=frames,
        engine=scene.engine if scene else None,
    )
    cards, identity = _card_request(prepared, command), command_hash(folder, task.argv, frames)
    spec = Spec(
        id=secrets.token_hex(6),
        name=cards.label or inherited_labels(prepared.env).get("label") or command.title,
        argv=tuple(task.argv),
        folder=folder,
        env=prepared.env,
        url=daemon_address().url,
        frames=text,
        logs=os.path.abspath(options.logs or os.path.join("farmd-logs", f"{command.title}-{identity[:8]}")),
        cards=cards,
        run=_run_options(prepared),
        scene=_scene_facts(command, folder, scene),
        chunk=1 if choice.warm else chunk,
        retries=options.retries,
        outputs=_checked_outputs(options.outputs, len(frames)),
        skip_existing=options.skip_existing,
        resume=options.resume,
        fresh=options.fresh,
        warm=bool(choice.warm),
        per_card=choice.per_card,
        keep_data=options.keep_data,
        movie=options.movie and os.path.abspath(os.path.expanduser(options.movie)),
        fps=options.fps or (scene.fps if scene else None),
        on_done=options.on_done,
        live=options.live,
        accept=tuple(dict.fromkeys(options.accept or ())),
    )
    shot = Shot(spec)
    if options.skip_existing and not shot.files(frames[0]):
        raise UsageError(
            "--skip-existing needs to know the files; name them, as in --output out/shot.####.exr"
        )
    if spec.movie:
        _check_movie(shot, spec.movie, scene)
    if scene and not (scene.overwrite or options.skip_existing):
        _warn_of_skipping(shot, frames, warn)
    return Plan(shot, _inputs(command, folder, scene), asked_at)


def ask_again(spec: Spec, frames: Sequence[int], warn: Warn) -> Plan:
    """Ask a stored shot's scene as it is now, about these frames. Refuses as `make_shot` does."""
    prepared = launch_for(spec._replace(scene=SceneFacts()), frames).prepared
    command, asked_at = FrameCommand(prepared.profile, spec.argv), time.time()
    scene = _ask_scene(prepared, command, spec.folder, list(frames), warn)
    for warning in scene.warnings if scene else ():
        warn(warning)
    shot = Shot(spec._replace(scene=_scene_facts(command, spec.folder, scene)))
    return Plan(shot, _inputs(command, spec.folder, scene), asked_at)


def within_inherited_cards(shot: Shot, connection: Connection) -> Shot:
    """Keep the shot to the cards of an enclosing lease, or to those that a farm manager granted.

    Raises FarmdError if they cannot serve. Working them out may start CUDA, so it is done once.
    """
    spec, prepared = shot.spec, shot.launch.prepared
    with contextlib.closing(connection):
        if prepared.outer_grant(connection):  # refuses a --count that the lease cannot meet
            any_count = prepared.task._replace(want=prepared.task.want._replace(count=None))
            if outer := prepared._replace(task=any_count).outer_grant(connection):
                return Shot(spec, outer_cards=tuple(card.uuid for card in outer.cards))
        request = prepared.request(connection)
    within = tuple(request.get("within", ())) or None
    return Shot(spec._replace(cards=spec.cards._replace(within=within, count=request.get("count"))))


def describe(shot: Shot) -> Iterator[str]:
    """The lines of `--dry-run`."""
    spec, frames, (prepared, command, warm) = shot.spec, shot.frames, shot.launch
    yield f"shot {spec.name}: {count_frames(len(frames))}, {format_frames(frames)}"
    yield f"profile: {prepared.profile.name}"
    yield from describe_chain(prepared.profile, spec.argv)
    yield f"renderers: {'warm' if warm else 'cold'}; on each card: {spec.per_card or 'as many as help'}"
    yield f"logs: {shot.shown(spec.logs)}"
    if shot.files(frames[0]):
        for frame in dict.fromkeys((*frames[: _FILES_SHOWN - 1], frames[-1])):
            yield f"files of frame {frame}: {', '.join(shot.files(frame))}"
    elif shot.may_know_files:
        yield "files: whichever the renderer's log names"
    else:
        yield "files: unknown, so the frames will be unchecked; --output names them"
    if spec.movie:
        yield f"movie: {spec.movie}"
    if spec.on_done:
        yield f"when the shot ends: {spec.on_done}"
    if warm:
        yield f"command of a warm renderer: {shlex.join(warm.argv)}"
    if command.takes_frames:
        first = next(chunks(frames, spec.chunk, command.takes_steps))
        yield f"{'cold ' * bool(warm)}command for {name_chunk(first)}: {shlex.join(command.for_chunk(first))}"
