"""Splits a command into links, as in `sudo -u ana | nice -n 5 | docker run IMAGE | blender -b a.blend`."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from farmd.profiles.model import Launcher, Profile, Words

_PROGRAM_SUFFIXES = (".exe", ".bat", ".cmd", ".com", ".sh", ".bin", ".appimage")
# What `container = true` means.
_DOCKER = Launcher(("run", "container run"), image=True, entrypoint=("--entrypoint",), other_paths=("*",))


class Option(NamedTuple):
    flag: str
    value: str
    words: list[str]  # as it is written


class Link(NamedTuple):
    """A launcher or container, with its arguments. The numbers are positions in the whole command."""

    profile: Profile
    rules: Launcher
    start: int
    subcommand_at: int
    options_at: int
    options_end: int  # where one more option or variable may be put
    stop: int  # where the next link's program stands, or the image that takes its place
    options: list[Option]
    next_program: str  # empty for an image that runs its own command
    has_shell_string: bool

    def has(self, flags: Words) -> bool:
        """Whether one of these flags was given. `*` always holds."""
        return "*" in flags or any(option.flag in flags for option in self.options)

    @property
    def variables_named(self) -> set[str]:
        """Whatever could be a variable that it sets or removes: `NAME=1`, `-u NAME`, `--env NAME=1`."""
        return {text.partition("=")[0] for option in self.options for text in (option.flag, option.value)}


def program_name(path: str) -> str:
    """The bare lower-case name, from a Windows or a POSIX path on either system."""
    name = path.strip("\"' ").replace("\\", "/").rpartition("/")[2].lower()
    return name.rpartition(".")[0] if name.endswith(_PROGRAM_SUFFIXES) else name


def executable_pattern(text: str) -> str:
    """An entry of `executables`, as `fits` takes it."""
    return program_name(text).replace(".*", "*")


def scene_ending(text: str) -> str:
    return text.lower().lstrip("*")


def without_version(name: str) -> str:
    """`nuke` for `nuke15.1`, `blender` for `blender-4.2` and for `blender-4.2.0-x86_64`."""
    if "." in name:  # most names have none, and compiling a pattern would slow their start
        name = re.sub(r"(?<=\d)\.\d[\d.]*(?:v\d+)?(?:[-_](?:lts|linux|x64|x86_64|static))*$", "", name)
    return name.rstrip("0123456789.-_ ") or name


def fits(text: str, pattern: str) -> bool:
    """Whether the text fits the pattern, in any case. `*` is any text, and a leading `!` inverts."""
    if pattern.startswith("!"):
        return not fits(text, pattern[1:])
    if "*" not in pattern:
        return text.lower() == pattern.lower()
    if pattern.index("*") == len(pattern) - 1:
        return text.lower().startswith(pattern[:-1].lower())
    return fnmatchcase(text.lower(), re.sub(r"[?[]", r"[\g<0>]", pattern.lower()))


def is_program_of(profile: Profile, path: str) -> bool:
    name = program_name(path)
    return any(fits(name, each) or fits(without_version(name), each) for each in profile.executables)


def split_chain(profile: Profile, argv: Sequence[str]) -> tuple[list[Link], int, str]:
    """The links before the renderer, where its own link starts, and its program."""
    links: list[Link] = []
    at, program = 0, argv[0] if argv else ""
    for launcher in profile.launchers:
        at, program = find_program(launcher, argv, at, program)
        if (link := read_link(launcher, argv, at)) is None:
            break
        links.append(link)
        at, program = link.stop, link.next_program
    if links and links[-1].has_shell_string:
        return links, at, ""
    return links, *find_program(profile, argv, at, program)


def find_program(profile: Profile, argv: Sequence[str], start: int, program: str) -> tuple[int, str]:
    """With --renderer, the profile's program may stand behind a launcher that farmd does not know.

    It is never a flag's value (`-rd /out/render`), nor a package's name (`use blender -- blender`).
    But before a flag of its own, as in `trace -f blender -b`, it is the program.
    """
    if not is_program_of(profile, program):
        for at in range(start + 1, len(argv)):
            is_value = argv[at - 1].startswith("-") and argv[at - 1] != "--"
            if set(argv[at + 1 : at + 2]) & set(profile.frames.when):
                is_value = f"{argv[at - 1]} VALUE" in profile.frames.after
            if not is_value and "--" not in argv[at + 1 : at + 2] and is_program_of(profile, argv[at]):
                return at, argv[at]
    return start, program


def read_link(profile: Profile, argv: Sequence[str], start: int) -> Link | None:
    """None unless the program at `start` is a launcher that is given a command to run."""
    rules = _DOCKER if profile.container else profile.launcher
    if rules is None:
        return None

    def takes_value(flag: str) -> bool:
        return flag not in profile.switches if profile.container else flag in rules.valued

    options: list[Option] = []
    subcommand_at = at = start + 1
    if rules.subcommands:
        subcommand_at = _read_options(argv, at, takes_value, [] if profile.container else options)
        choices = map(str.split, rules.subcommands)
        given = [words for words in choices if list(argv[subcommand_at:][: len(words)]) == words]
        if not given:
            return None
        at = subcommand_at + len(given[0])
    options_at = at
    options_end = at = _read_options(argv, at, takes_value, options)
    if rules.until:
        at = argv.index(rules.until, at) if rules.until in argv[at:] else len(argv)
        _read_later_options(argv[:at], options_end, takes_value, options)
    elif rules.operands:
        at = _read_options(argv, at + rules.operands, takes_value, options)
    at += "--" in argv[at : at + 1]
    while rules.assignments and at < len(argv) and re.match(r"[^-/=][^=]*=", argv[at]):
        name, _, value = argv[at].partition("=")
        options.append(Option(name, value, [argv[at]]))
        options_end = at = _read_options(argv, at + 1, takes_value, options)
        at += "--" in argv[at : at + 1]
    link = Link(profile, rules, start, subcommand_at, options_at, options_end, at, options, "", False)
    if link.has(rules.shell_string) and not link.has(rules.shell_string_unless):
        _read_later_options(argv, at, takes_value, options if "*" in rules.shell_string else [])
        return link._replace(stop=min(at, len(argv) - 1), has_shell_string=True)
    return _with_next_program(link, argv) if at < len(argv) else None


def _with_next_program(link: Link, argv: Sequence[str]) -> Link:
    named = [option.value for option in link.options if option.flag in link.rules.entrypoint]
    if named and named[-1]:
        return link._replace(next_program=named[-1])
    if link.rules.reference:
        parts = argv[link.stop].split("/")
        return link._replace(next_program=next((part for part in parts if "." in part), parts[0]))
    if not link.rules.image:
        return link._replace(next_program=argv[link.stop])
    if link.stop + 1 < len(argv) and not argv[link.stop + 1].startswith("-"):
        return link._replace(stop=link.stop + 1, next_program=argv[link.stop + 1])
    return link


def _read_later_options(
    argv: Sequence[str], at: int, takes_value: Callable[[str], bool], options: list[Option]
) -> None:
    """As in `su ana --login`."""
    while at < len(argv):
        at = _read_options(argv, at + 1, takes_value, options)


def _read_options(
    argv: Sequence[str], at: int, takes_value: Callable[[str], bool], options: list[Option]
) -> int:
    """Add the options that begin here to `options`, and give the position after them."""
    while at < len(argv) and argv[at].startswith(("-", "+")) and argv[at] != "--":
        *bundled, last = _read_word(argv[at], takes_value)
        at += 1
        if last.words == [last.flag] and takes_value(last.flag) and at < len(argv):
            last = Option(last.flag, argv[at], [last.flag, argv[at]])
            at += 1
        elif bundled and not takes_value(last.flag):
            # Nothing in `-it` is ever removed, so it stays one word.
            bundled = [option._replace(words=[]) for option in bundled]
            last = last._replace(words=[argv[at - 1]])
        options += [*bundled, last]
    return at


def _read_word(word: str, takes_value: Callable[[str], bool]) -> Iterator[Option]:
    """`--flag`, `--flag=value`, or short flags run together, as in `-it` and `-ieNAME=1`."""
    if word.startswith("--"):
        flag = word.partition("=")[0].partition(" ")[0]
        yield Option(flag, word[len(flag) + 1 :], [word])
        return
    while not takes_value(word[:2]) and word[2:3] not in ("", "="):
        yield Option(word[:2], "", [word[:2]])
        word = word[0] + word[2:]
    yield Option(word[:2], word[2:].removeprefix("="), [word])
