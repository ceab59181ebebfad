"""Which numbered files a sequence shows in the shot's frames."""

import os

import bpy

from .inputs import sequence_files, split_number
from .paths import full_path
from .usage import is_animated, strip_frames


def image_number(settings, frame):
    """Before its start an image sequence wants the number below its first, and after its end its last."""
    length, number = settings.frame_duration, frame - settings.frame_start + 1
    if not length:
        return 0
    return (
        (number - 1) % length + 1 if settings.use_cyclic else min(max(number, 0), length)
    ) + settings.frame_offset


def volume_number(volume, frame):
    length, at, mode = volume.frame_duration, frame - volume.frame_start, volume.sequence_mode
    if not length or (mode == "CLIP" and not 0 <= at < length):
        return None
    if mode == "PING_PONG":
        at %= max(2 * length - 2, 1)
        at = min(at, 2 * length - 2 - at)
    return (at % length if mode == "REPEAT" else min(max(at, 0), length - 1)) + 1 + volume.frame_offset


def wanted_numbers(part, path, frames):
    """`part` is the node or texture that shows an image, or else the block itself."""
    settings = getattr(part, "image_user", part)
    if any(
        hasattr(settings, name) and is_animated(settings, name) for name in ("frame_offset", "frame_start")
    ):
        return []
    if isinstance(part, bpy.types.Volume):
        return [volume_number(part, frame) for frame in frames]
    if isinstance(part, bpy.types.CacheFile):
        return [] if part.override_frame else [int(frame - part.frame_offset) for frame in frames]
    if isinstance(part, bpy.types.MovieClip):  # it is as long as its files say, so only a hole is a gap
        first = int(split_number(os.path.basename(path))[1])
        last = max((int(split_number(os.path.basename(each))[1]) for each in sequence_files(path)), default=0)
        numbers = (frame - part.frame_start + first + part.frame_offset for frame in frames)
        return [number for number in numbers if first <= number <= last]
    return [image_number(settings, frame) for frame in frames] if hasattr(settings, "use_cyclic") else []


def numbered_files(block, part, frames):
    path = full_path(block, "filepath")
    folder, name = os.path.split(path)
    if not (parts := split_number(name)):
        return [path]
    before, digits, after = parts
    numbers = sorted(set(wanted_numbers(part, path, frames)) - {None})
    return [os.path.join(folder, f"{before}{max(number, 0):0{len(digits)}}{after}") for number in numbers]


def strip_files(strip, frames):
    elements = filter(None, map(strip.strip_elem_from_frame, strip_frames(strip, frames)))
    return [os.path.join(full_path(strip, "directory"), element.filename) for element in elements]
