"""The profile of a shot's renderer, as it is now."""

from farmd import config
from farmd.profiles.catalog import select_profile
from farmd.profiles.model import Profile
from farmd.render.rules.spec import Spec


def current_profile_folders() -> tuple[str, ...]:
    home = config.home()
    return tuple(config.profile_folders(home, config.read_settings(home).get("profiles_dir")))


def profile_of(spec: Spec) -> Profile:
    """Raises FarmdError."""
    run = spec.run
    folders = current_profile_folders() if run.profile_folders is None else run.profile_folders
    return select_profile(spec.argv, run.renderer, folders)
