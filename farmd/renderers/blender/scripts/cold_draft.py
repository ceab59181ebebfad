"""Follows keep_range.py, so that its handler comes first, while the range still tells the frame."""

import bpy

from .draft import draft_first

bpy.app.handlers.render_init.insert(0, draft_first)
