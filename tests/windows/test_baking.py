"""A bake's process ends, fails and takes turns on Windows as it does on Linux."""

from tests.render.baking.test_bake_process import *  # noqa: F403
