"""Chooses a profile for each link of a command, parsing only the files that could apply."""

import contextlib
import os
import re
from collections.abc import Sequence

from farmd.assets import package_path
from farmd.profiles.arguments import CommandLine
from farmd.profiles.chain import (
    Link,
    find_program,
    fits,
    is_program_of,
    program_name,
    read_link,
    without_version,
)
from farmd.profiles.model import PLAIN_CUDA, Probe, Profile, Warm
from farmd.protocol import UsageError
from farmd.text import decode_saved

_MAX_LINKS = 16
_MAX_SCANNED_BYTES = 1 << 20
_MAX_SHELL_COMMANDS = 20
_MAX_WORDS_SEARCHED = 40


def bundled_folder() -> str:
    return package_path("renderers")


def launchers_path() -> str:
    return package_path("profiles", "launchers.toml")


def profile_names(folders: Sequence[str]) -> list[str]:
    return sorted(_files(folders))


def select_profile(argv: Sequence[str], name: str | None, folders: Sequence[str]) -> Profile:
    """The named profile, or the one for this command's renderer, with the launchers that stand before it.

    Earlier folders win, and the bundled profiles come last.
    """
    catalog = _Catalog(folders)
    named = None if name is None else catalog.named(name)
    links, profile = _walk(catalog, argv, named)
    if not links:
        return profile._replace(hidden_program="" if named else _suspect(catalog, argv, profile))
    profile = profile._replace(
        launchers=tuple(link.profile for link in links),
        hidden_program=_hidden_program(catalog, argv, links[-1], named)
        or (
            "" if named or links[-1].has_shell_string else _suspect(catalog, argv[links[-1].stop :], profile)
        ),
    )
    if not any(link.has(link.rules.other_paths) for link in links):
        return profile
    # The paths in its log would lead nowhere, or to other files.
    output = profile.output._replace(files=(), skipped=(), quit=())
    return profile._replace(isolated=True, output=output, probe=Probe(), warm=Warm())


def _walk(catalog: "_Catalog", argv: Sequence[str], named: Profile | None) -> tuple[list[Link], Profile]:
    links: list[Link] = []
    at, program, found = 0, argv[0] if argv else "", None
    while argv:
        is_named = named and is_program_of(named, program)
        found = named if is_named else catalog.for_program([program, *argv[at + 1 :]])
        link = found and read_link(found, argv, at)
        if link is None and named and named.container:  # a studio's script may stand in for `docker`
            link = read_link(named, argv, find_program(named, argv, at, program)[0])
        if link is None:
            break
        links.append(link)
        if len(links) > _MAX_LINKS:
            raise UsageError(f"this command has more than {_MAX_LINKS} launchers; put them in a script")
        at, program, found = link.stop, link.next_program, None
        if link.has_shell_string or link.profile is named:
            break
    profile = named or found
    containers = [link.profile for link in links if link.profile.container]
    if containers and (profile is None or profile.container or profile.launcher):
        # With no known renderer inside, the container's profile names the task and reads its log.
        return links, containers[-1]._replace(container=False, executables=(), gpu=())
    if profile is None or (profile.launcher and profile is not named):
        return links, catalog.named(PLAIN_CUDA.name)
    return links, profile


def _hidden_program(catalog: "_Catalog", argv: Sequence[str], last: Link, named: Profile | None) -> str:
    """A program that needs farmd's edits, and seems to run where farmd cannot make them."""
    commands = []
    if last.has_shell_string:
        for text in re.split(r"[;&|()`\n]", "\n".join(argv[last.start + 1 :])):
            words = [word.strip("\"'") for word in re.findall(r"\"[^\"]*\"|'[^']*'|\S+", text)]
            while words and re.match(r"\w+=|-|(?:exec|do|if|then|else|call|[{!])$", words[0]):
                del words[0]
            commands += [words] if words else []
    elif not last.next_program and named is None:
        image = re.split(r"[:@]|\.sif$", argv[last.stop].rpartition("/")[2])[0]
        commands = [[image, *argv[last.stop + 1 :]]]
    for words in commands[:_MAX_SHELL_COMMANDS]:
        with contextlib.suppress(UsageError):  # this is only a hint
            links, profile = _walk(catalog, words, None)
            if profile.name != PLAIN_CUDA.name:
                return profile.name
            for link in links:
                if link.has((*link.rules.clears, *link.rules.refuse)) or link.rules.warning:
                    return link.profile.name
            if suspect := _suspect(catalog, words, profile):
                return suspect
    return ""


def _suspect(catalog: "_Catalog", argv: Sequence[str], chosen: Profile) -> str:
    """What an unknown program seems to start. A name alone is no evidence, as in `ls blender`."""
    if chosen.executables:
        return ""
    words = argv[:_MAX_WORDS_SEARCHED]
    for at, word in enumerate(words[1:], 1):
        with contextlib.suppress(UsageError):  # this is only a hint
            rest, is_listed = words[at:], catalog.lists("executables", without_version(program_name(word)))
            if is_listed and (found := catalog.for_program(rest)):
                line = CommandLine(found, rest)
                is_started = len(rest) > 2 and rest[1] in found.frames.when  # as in `blender -b -P a.py`
                if is_started or (found.container and "run" in rest) or any(map(line.is_scene, rest[1:])):
                    return found.name
            # With its own flag for a render and its scene, as in `studio.sh -b a.blend`, it needs no name.
            if any(each.startswith("-") for each in words[at - 1 : at + 2]):
                for name in catalog.lists("scenes", os.path.splitext(word)[1].lower()):
                    if set(catalog.named(name).frames.when) & set(words[at - 1 : at + 2]):
                        return name
    return ""


class _Catalog:
    """The profiles' files. Parsing them all would slow every start, so their text is searched first."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._files = _files(folders)
        self._texts: dict[str, str] = {}
        self._lines: dict[str, dict[str, str]] = {}
        self._launchers: list[Profile] = []

    def named(self, name: str) -> Profile:
        if name.lower() not in self._files:
            choices = ", ".join(sorted(self._files))
            raise UsageError(f"there is no renderer profile {name!r}; choose from {choices}")
        name = name.lower()
        path = self._files[name][0]
        if name == PLAIN_CUDA.name and _is_bundled(path):
            return PLAIN_CUDA
        from farmd.profiles.parser import read_profile

        return read_profile(name, path, {known: paths[0] for known, paths in _files(()).items()})

    def for_program(self, argv: Sequence[str]) -> Profile | None:
        """The profile of a renderer, container or launcher, for a command that starts with it."""
        program = program_name(argv[0])
        if not program:
            return None
        names = [
            name for name, paths in self._files.items() if any(self._mentions(p, program) for p in paths)
        ]
        candidates = list(map(self.named, names))
        # Within each origin, a profile that asks for certain arguments goes before one that takes any.
        candidates.sort(key=lambda profile: (_is_bundled(self._files[profile.name][0]), not profile.when))
        if not self._launchers and self._mentions(launchers_path(), program):
            from farmd.profiles.parser import read_launchers

            self._launchers = read_launchers(launchers_path())
        for profile in candidates + self._launchers:
            if is_program_of(profile, argv[0]) and CommandLine(profile, argv).allows(profile.when):
                return profile
        return None

    def lists(self, key: str, word: str) -> list[str]:
        """The profiles whose line for this key has the word."""
        if key not in self._lines:
            texts = {name: f"\n{self._text(paths[0])}" for name, paths in self._files.items()}
            self._lines[key] = {
                name: text.partition(f"\n{key}")[2].partition("]")[0] for name, text in texts.items()
            }
        return [name for name, line in self._lines[key].items() if word and f'"{word}"' in line]

    def _text(self, path: str) -> str:
        if path not in self._texts:
            try:
                with open(path, "rb") as file:
                    self._texts[path] = decode_saved(file.read(_MAX_SCANNED_BYTES)).lower()
            except OSError as error:
                raise UsageError(f"cannot read {path}: {error.strerror}") from None
        return self._texts[path]

    def _mentions(self, path: str, program: str) -> bool:
        """Whether the file names the program. Any key counts, so a misspelt `executables` is reported."""
        text, bare = self._text(path), without_version(program)
        if path == launchers_path() or _is_bundled(path):
            return f'"{bare}"' in text or f"\n[{bare}]" in text
        if any(before + bare in text for before in "\"'/\\\u201c\u2018"):
            return True
        listed = "".join(re.findall(r"executables\W*=([^]]*)", text))
        if bare in re.split(r"[\s,[]+", listed.partition("\n")[0]):  # its quotes were forgotten
            return True
        patterns = [
            program_name(word).replace(".*", "*") for word in re.split("[\"']", listed) if "*" in word
        ]
        return any(fits(program, pattern) or fits(bare, pattern) for pattern in patterns)


def _files(folders: Sequence[str]) -> dict[str, list[str]]:
    """Each profile's file, followed by those that it overrides."""
    files: dict[str, list[str]] = {}
    for folder in folders:
        try:
            entries = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise UsageError(f"cannot read the profiles in {folder}: {error.strerror}") from None
        for entry in entries:
            if entry.lower().endswith(".toml") and not entry.startswith("."):
                files.setdefault(entry.lower().removesuffix(".toml"), []).append(os.path.join(folder, entry))
    for name in sorted(os.listdir(bundled_folder())):
        if not name.startswith("_"):
            files.setdefault(name, []).append(os.path.join(bundled_folder(), name, "profile.toml"))
    return files


def _is_bundled(path: str) -> bool:
    return os.path.dirname(os.path.dirname(path)) == bundled_folder()
