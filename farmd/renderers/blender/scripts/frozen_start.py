"""Runs frozen.py, which is too long for a command line. Without it, the real files would be rendered."""

import os

try:
    exec(os.environ["FARMD_FROZEN_SCRIPT"], {})
except Exception as error:
    print("Error: farmd cannot use the frozen copy:", repr(error), flush=True)
    os._exit(1)
