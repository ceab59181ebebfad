"""Ends Blender at an exception in the command's script, or in its handlers. Blender would render on."""

import os
import sys

from .blame import scripts_error


def fail(kind, error, trace):
    line = scripts_error(error, trace)
    if line:  # Blender has put streams of its own in their place, to collect the text
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.__excepthook__(kind, error, trace)
    if line:
        sys.stdout.flush()
        print(f"Error in the command's script: {line}", file=sys.stderr, flush=True)
        os._exit(1)


sys.excepthook = fail
