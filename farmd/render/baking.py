"""Bakes a frozen scene's simulations once, into a variant of its copy.

The variant gets only the caches. The scene's file is never saved again, so a command's scripts act once in
each process, and the profile's `bake.use_args` then hand the caches to the loaded scene.
"""

import hashlib
import json
import os
from collections.abc import Callable

from farmd.host.system import find_executable
from farmd.profiles.arguments import CommandLine
from farmd.profiles.catalog import select_profile
from farmd.protocol import UnavailableError
from farmd.render.rules.spec import Spec


def key_of(spec: Spec) -> str:
    """Names what the bake depends on, beyond the frozen files."""
    profile = select_profile(spec.argv, spec.run.renderer, spec.run.profile_folders or ())
    line = CommandLine(profile, spec.argv)
    argv = line.edited(profile.frames._replace(remove=(*profile.frames.remove, *profile.bake.ignore)), [])
    try:
        program = os.stat(os.path.join(spec.folder, find_executable(argv[0], spec.env)))
        build = [program.st_size, program.st_mtime_ns]
    except OSError:
        build = None
    surroundings = [spec.folder, spec.env] if line.has_script() else None  # a script may read them
    facts = json.dumps([argv, build, surroundings, profile.bake], sort_keys=True)
    return "baked-" + hashlib.sha256(facts.encode()).hexdigest()[:16]


def bake(spec: Spec, on_progress: Callable[[float | None], None], is_stopped: Callable[[], bool]) -> None:
    """Raises FarmdError."""
    raise UnavailableError(f"cannot bake {', '.join(spec.scene.bakes)}; bake them in the scene, and save it")
