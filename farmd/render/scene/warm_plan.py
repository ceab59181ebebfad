"""Whether a shot's renderers stay loaded, and how many share a card: the defaults, and what is refused."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from farmd.profiles.arguments import CommandLine, with_args
from farmd.profiles.model import Profile
from farmd.protocol import UsageError
from farmd.render.messages import WarmCommand
from farmd.render.rules.placeholders import placeholders_in, with_numbers

MOST_PER_CARD = 16


class Choice(NamedTuple):
    argv: Sequence[str]  # the user's command, with what --keep-data and a script add
    warm: WarmCommand | None
    per_card: int | None  # None: as many as help


def _keeping_data(profile: Profile, line: CommandLine) -> list[str]:
    """The switch goes before the first flag that renders, or else after all the renderer's options."""
    if not (profile.warm.keep_data_args and line.is_renderer):
        raise UsageError(
            f"--keep-data needs a renderer that can keep its data between frames, and the {profile.name} "
            "profile has no such switch for this command"
        )
    renders = (use.start for use in line.find(profile.frames.remove) if use.flag in profile.frames.instead_of)
    at = next(renders, len(line.options))
    return [
        *line.program,
        *line.options[:at],
        *profile.warm.keep_data_args,
        *line.options[at:],
        *line.handed_on,
    ]


def _warm_command(profile: Profile, argv: Sequence[str], by_profile: bool) -> WarmCommand:
    # Or a Python program's `print` would keep the ready line back, and both sides would wait for ever.
    env = {"PYTHONUNBUFFERED": "1"}
    if by_profile:
        argv, env = with_args(profile, argv, profile.warm.args), {"FARMD_SCRIPT": profile.warm.script}
    if names := placeholders_in(" ".join(argv)):
        cure = "write #### for the frame in a file's name" if by_profile else "it reads each frame from stdin"
        raise UsageError(f"a warm renderer starts only once, so {{{names[0]}}} has no value; {cure}")
    # Doubled braces mean the same as in a cold command.
    return WarmCommand([with_numbers(word, range(1)) for word in argv], env)


def choose(
    profile: Profile,
    argv: Sequence[str],
    *,
    warm: bool | None,
    per_card: int | Literal["auto"] | None,
    keep_data: bool,
    chunk: int,
    has_placeholders: bool,
    frames: Sequence[int],
    engine: str | None,
) -> Choice:
    """None stands for an option that was not given, or an engine that is not known. Raises UsageError."""
    if isinstance(per_card, int) and not 1 <= per_card <= MOST_PER_CARD:
        raise UsageError(f"--per-card takes auto, or a number from 1 to {MOST_PER_CARD}")
    line = CommandLine(profile, argv)
    by_profile = bool(profile.warm.args) and line.is_renderer and line.allows(profile.warm.when)
    # A renderer that needs special flags for a negative frame cannot be sent one while it runs.
    is_out_of_range = by_profile and bool(profile.frames.negative_args) and min(frames, default=0) < 0
    if warm and is_out_of_range:
        raise UsageError(f"a warm {profile.name} cannot render negative frames; leave out --warm")
    if per_card is None:
        per_card = "auto" if warm is not False and engine in profile.warm.take_turns else 1
    if warm is None:
        is_plain = line.allows(profile.warm.when, profile.warm.unless) and chunk == 1 and not has_placeholders
        warm = by_profile and is_plain and not is_out_of_range and not profile.isolated
    if keep_data:
        argv = _keeping_data(profile, line)
        if not warm and chunk == 1:
            raise UsageError("--keep-data keeps nothing when each frame has a new renderer; add --warm")
    if line.has_script():
        strict = CommandLine(profile, argv).starting_with(profile.frames.strict_args)
        argv = [*strict.program, *strict.options, *strict.handed_on]
    command = _warm_command(profile, argv, by_profile) if warm else None
    return Choice(argv, command, None if per_card == "auto" else per_card)
