"""Hides the desktop, which would give Blender its own graphics chip. Add-ons keep it between renders."""

import os

import bpy

hidden = {}


@bpy.app.handlers.persistent
def hide_desktop(*_):
    if not hidden:
        hidden.update({name: os.environ.pop(name, None) for name in ("DISPLAY", "WAYLAND_DISPLAY")})
        os.environ["WAYLAND_DISPLAY"] = ""  # with none at all, Wayland looks for the usual one


@bpy.app.handlers.persistent
def show_desktop(*_):
    while hidden:
        name, value = hidden.popitem()
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


hide_desktop.chooses_card = show_desktop.chooses_card = True  # so they hear of a draft too
for event in "render_init", "render_pre":
    getattr(bpy.app.handlers, event).append(hide_desktop)
for event in "render_post", "render_complete", "render_cancel":
    getattr(bpy.app.handlers, event).insert(0, show_desktop)
