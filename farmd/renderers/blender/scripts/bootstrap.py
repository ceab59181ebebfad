"""Runs a script that is too long for a command line."""

import os

exec(os.environ["FARMD_SCRIPT"], {})
