"""A folder for each renderer, with its `profile.toml`, its scripts and its special cases."""
