"""Puts back the range that -s, -e and -j change. It runs before the load, or after the command's scripts."""

import bpy

from .frame_range import range_of, set_range

handlers, ranges = bpy.app.handlers, {}


def note(*_):
    ranges.update((each.name, range_of(each)) for each in bpy.data.scenes)


note()
# `note` joins the handlers only during the load, so that it runs after any that the scene itself brings.
handlers.load_post.append(handlers.persistent(lambda *_: handlers.load_post.append(note)))
handlers.render_init.insert(0, handlers.persistent(lambda s, *_: set_range(s, ranges.get(s.name, ()))))
