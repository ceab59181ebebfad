"""Keeps the scene loaded, and renders each frame whose number arrives on stdin."""

import contextlib
import os
import sys

import bpy

from .c_streams import flush_c_streams
from .draft import draft_first, drafted, has_shaders, render_draft
from .frame_range import range_of, set_range
from .loaded import scene
from .shader_changes import shaders_may_change

LAST_FRAME = bpy.types.Scene.bl_rna.properties["frame_end"].hard_max
handlers = bpy.app.handlers
# Render Single Layer is meant for the interface. With it, Blender 5 cannot save a second layered EXR.
if scene.render.use_single_layer:
    scene.render.use_single_layer = False

# Before and after a script's render, Blender works out the viewport's objects, which can take as long as the
# frame. `blender -a` does not. So between frames Blender is shown an empty scene, and no add-on hears of it.
nothing = bpy.data.scenes.new("~farmd")  # the name puts it after the user's scenes
away = contextlib.ExitStack()


def look_away(rendered, *_):
    if rendered != scene:  # a strip of the sequencer
        return
    for name in "frame_change_pre", "frame_change_post", "depsgraph_update_pre", "depsgraph_update_post":
        listeners = getattr(handlers, name)
        away.callback(listeners.extend, listeners.copy())
        listeners.clear()
    away.enter_context(bpy.context.temp_override(scene=nothing, view_layer=nothing.view_layers[0]))


def look_back(*_):
    away.close()


def next_frame():
    """None when there are no more."""
    flush_c_streams(None)  # or a line of this frame's would be taken for the next one's
    print("\nFARMD_READY", flush=True)  # an add-on may have left its line unfinished
    line = sys.stdin.readline()
    return int(line) if line else None


def may_run_on():
    """EEVEE and Workbench keep the scene on the card for as long as one render of an animation lasts.

    So that render waits after each frame, and goes on if the next number follows. Blender only calls the
    handler that waits for a frame that it has saved, so it must neither skip one nor leave one unsaved.
    """
    render = scene.render
    is_saved = render.use_overwrite and getattr(render, "save_output", True) and not render.is_movie_format
    return render.engine.startswith("BLENDER_") and is_saved


def render_from(frame):
    """The steps of `-s N -e N -j 1 -a`, so the file's name and the picture are those of a cold start.

    Returns the frame that is wanted next.
    """
    wanted = []

    def wait(rendered, *_):
        if rendered == scene:
            wanted[:] = [next_frame()]
            if wanted == [scene.frame_current + 1] and wanted != [LAST_FRAME] and may_run_on():
                wanted.clear()
            else:
                scene.frame_current = LAST_FRAME  # Blender's loop counts with this, so it ends

    if is_drafted_anew:
        drafted.clear()
    waits = [wait] if may_run_on() else []
    scene.frame_start, scene.frame_end, scene.frame_step = frame, LAST_FRAME if waits else frame, 1
    handlers.render_write.extend(waits)  # last, so that the user's handlers have finished with the file
    bpy.ops.render.render(animation=True, scene=scene.name)
    handlers.render_write[:] = [each for each in handlers.render_write if each is not wait]
    return wanted[0] if wanted else next_frame()


# NVIDIA's driver gives a second process a shader cache of its own, which can take minutes to fill. No frame
# may wait for that, or a short shot would end late.
if "FARMD_RENDERED_FRAME" in os.environ and has_shaders(scene):
    render_draft(scene, int(os.environ["FARMD_RENDERED_FRAME"]))

# A frame that another Blender has led up to may bring a material that this one has not met, or has dropped.
is_drafted_anew = shaders_may_change()
own_range = range_of(scene)
handlers.render_init.insert(0, lambda *_: set_range(scene, own_range))
handlers.render_init.insert(0, draft_first)
# First and last, so that the user's handlers see their own scene.
handlers.render_init.insert(0, look_back)
handlers.render_complete.append(look_away)
with away:
    look_away(scene)
    frame = next_frame()
    while frame is not None:
        frame = render_from(frame)
