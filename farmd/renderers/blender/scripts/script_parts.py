"""A long script goes on in FARMD_SCRIPT_2 and so on, since a variable holds only so much on Windows."""

import itertools
import os


def script_in(name):
    more = (os.environ.get(f"{name}_{number}") for number in itertools.count(2))
    return os.environ[name] + "".join(itertools.takewhile(bool, more))
