"""Most of a load goes on working out the viewport's objects, so the probe hides them. It never saves."""

import bpy


@bpy.app.handlers.persistent
def hide(*_):
    objects = bpy.data.objects
    objects.foreach_set("hide_viewport", [True] * len(objects))
    # Setting one object by itself makes Blender notice the change to all.
    for first in objects[:1]:
        first.hide_viewport = True


bpy.app.handlers.load_post.append(hide)
