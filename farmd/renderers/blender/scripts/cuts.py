"""The frames at which the names of the scene's files change, as at a cut to another camera."""

import dis
import types

import bpy

from .loaded import scene
from .outputs import present_outputs

PATH_NAMES = {"filepath", "base_path", "path", "directory", "file_name"}
MOST_CUTS = 500
MOST_FRAMES_TRIED = 5000


def sets_a_path(function, seen):
    """Whether its code, or that of a function which it names, assigns to something like a path."""
    if not isinstance(function, types.FunctionType) or function in seen:
        return False
    seen.add(function)
    code = function.__code__
    stored = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}
    if "setattr" in code.co_names:
        stored.update(each for each in code.co_consts if isinstance(each, str))
    called = map(function.__globals__.get, code.co_names)
    return bool(stored & PATH_NAMES) or any(sets_a_path(each, seen) for each in called)


def has_renaming_handler(*events):
    return any(sets_a_path(each, set()) for event in events for each in getattr(bpy.app.handlers, event))


def names_by_handlers(frames):
    for frame in frames:
        scene.frame_set(frame)
        yield frame, present_outputs()


def names_by_markers():
    """Before the first marker, Blender uses that marker's camera too."""
    cameras, own = {}, scene.camera
    for marker in scene.timeline_markers:
        if marker.camera and not marker.camera.hide_render:
            cameras.setdefault(marker.frame, marker.camera)
    for frame, camera in sorted(cameras.items()) or [(0, own)]:
        scene.camera = camera
        yield frame, present_outputs()
    scene.camera = own


def cuts(frames):
    """Each is a first frame, and the names from there on. There are none if only the render can tell."""
    if has_renaming_handler("render_init", "render_pre", "composite_pre"):
        return []
    if has_renaming_handler("frame_change_pre", "frame_change_post"):
        frames = sorted({*frames, *range(scene.frame_start, scene.frame_end + 1)})
        names = names_by_handlers(frames if len(frames) <= MOST_FRAMES_TRIED else ())
    else:
        names = names_by_markers()
    found = []
    for frame, outputs_there in names:
        if not found or outputs_there != found[-1][1]:
            found.append((frame, outputs_there))
    return found if len(found) <= MOST_CUTS else []
