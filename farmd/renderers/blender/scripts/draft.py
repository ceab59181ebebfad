"""A draft compiles EEVEE's shaders ahead of a frame."""

import contextlib
import os

import bpy

from .c_streams import flush_c_streams
from .listeners import has_frame_listener

EVENTS = "render_", "frame_change_", "depsgraph_update_"
drafted, frame_to_draft = set(), []


def has_shaders(home):
    may_draw = not any(hasattr(each, "forbids_drawing") for each in bpy.app.handlers.render_init)
    return may_draw and home.render.engine.startswith("BLENDER_EEVEE")


def needs_draft(home):
    """A frame that had to compile shaders is prepared twice, and the second time loses some motion.

    Blender 4.2 and 5.2 keep the motion by themselves, and 5.2 crashes after a draft for a strip's scene.
    """
    has_motion = home.render.use_motion_blur or any(each.use_pass_vector for each in home.view_layers)
    return has_motion and has_shaders(home) and (4, 3) <= bpy.app.version < (5, 2)


def silence(undo):
    """The draft's progress would be taken for the frame's."""
    flush_c_streams(None)
    kept = os.dup(1)
    undo.callback(os.close, kept)
    undo.callback(os.dup2, kept, 1)
    undo.callback(flush_c_streams, None)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)


def render_draft(home, frame):
    """A tiny picture that is not saved, and that no add-on hears of. Its shaders stay compiled."""
    with contextlib.ExitStack() as undo:
        silence(undo)
        for name in dir(bpy.app.handlers):
            if name.startswith(EVENTS):
                listeners = getattr(bpy.app.handlers, name)
                undo.callback(listeners.__setitem__, slice(None), listeners.copy())
                listeners[:] = [each for each in listeners if hasattr(each, "chooses_card")]
        # After a render, Blender works out the viewport of the scene that it shows.
        draft, empty = home.copy(), bpy.data.scenes.new("~farmd")
        for each in draft, empty:
            undo.callback(bpy.data.scenes.remove, each)
            each.frame_current = frame
        render = draft.render
        render.use_compositing = render.use_sequencer = render.use_freestyle = render.use_border = False
        render.use_motion_blur = render.use_persistent_data = render.use_single_layer = False
        render.resolution_percentage = 1 + 800 // min(render.resolution_x, render.resolution_y)
        draft.eevee.taa_render_samples = 1
        for layer in draft.view_layers:
            layer.samples = 0
        undo.enter_context(bpy.context.temp_override(scene=empty, view_layer=empty.view_layers[0]))
        with contextlib.suppress(RuntimeError):  # the frame itself will report it
            bpy.ops.render.render(scene=draft.name)


def draft_last(rendered, *_):
    if frame_to_draft and needs_draft(rendered):
        frame = frame_to_draft.pop()
        if has_frame_listener():  # it may bring a material, and motion blur calls it several times anyway
            rendered.frame_set(frame, subframe=rendered.frame_subframe)
        render_draft(rendered, frame)


@bpy.app.handlers.persistent
def draft_first(home, *_):
    """For the front of `render_init`. The draft comes last, after the handlers that choose the card."""
    if home.name not in drafted:
        frame_to_draft[:] = [home.frame_current if drafted else home.frame_start]  # a later one is a strip's
        drafted.add(home.name)
        if draft_last not in bpy.app.handlers.render_init:
            bpy.app.handlers.render_init.append(draft_last)
