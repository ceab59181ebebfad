"""From a real path to its place in the frozen copy and back, as in farmd/render/frozen/paths.py."""

import os

COPY = os.environ["FARMD_FROZEN"]


def is_under(path, folder):
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(folder, "")))


def in_copy(path):
    drive, rest = os.path.splitdrive(path)
    top = "" if not drive else os.sep + (drive[0] if drive.endswith(":") else "UNC" + drive[1:])
    return COPY + top + rest


def outside_copy(path):
    if not is_under(path, COPY):
        return path
    rest = path[len(COPY) :]
    if os.name != "nt":
        return rest or os.sep
    top, _, rest = rest[1:].replace("/", "\\").partition("\\")
    return "\\\\" + rest if top == "UNC" else top + ":\\" + rest


def is_frozen(place):
    """Whether it is in a mirrored folder. A sequence or a set of tiles has no file of its own name."""
    folder = place if os.path.isdir(place) else os.path.dirname(place)
    real_copy = os.path.realpath(COPY)
    if is_under(os.path.realpath(place), real_copy) and os.path.isfile(place):
        return True
    is_mirrored = os.path.isdir(folder) and is_under(os.path.realpath(folder), real_copy)
    return is_mirrored and (os.path.exists(place) or not os.path.exists(outside_copy(place)))
