"""Turns on Persistent Data, for --keep-data."""

import bpy

bpy.context.scene.render.use_persistent_data = True
