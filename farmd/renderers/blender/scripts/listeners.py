"""Whether a script or an add-on of the user's may change the scene from frame to frame."""

import bpy


def has_frame_listener():
    """farmd's own scripts belong to no module."""
    listeners = (*bpy.app.handlers.frame_change_pre, *bpy.app.handlers.frame_change_post)
    return any(getattr(each, "__module__", "") not in (None, "builtins") for each in listeners)
