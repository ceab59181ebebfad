"""The scene that the command would render, for the scripts that run once it has loaded."""

import bpy

scene = bpy.context.scene
render = scene.render
