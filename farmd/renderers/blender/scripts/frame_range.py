"""A driver may read the scene's range, as a turntable's does, so choosing a frame must not change it."""

RANGE = ("frame_start", "frame_end", "frame_step")


def range_of(scene):
    return [(name, getattr(scene, name)) for name in RANGE]


def set_range(scene, values):
    """Call it in `render_init`. By then Blender has noted which frames to render."""
    for name, value in values:
        setattr(scene, name, value)
