"""Blender bakes only what the viewport needs. An empty whose driver reads an object makes it needed."""

import contextlib

import bpy


@contextlib.contextmanager
def in_viewport(home, things):
    layer = bpy.context.view_layer if home == bpy.context.scene else home.view_layers[0]
    anchor = bpy.data.objects.new("~farmd", None)
    driver = anchor.driver_add("location", 0).driver
    driver.type = "SUM"
    for thing in things:
        target = driver.variables.new().targets[0]
        target.id, target.data_path = thing, "dimensions"
    with contextlib.suppress(RuntimeError):  # a linked scene takes no object
        home.collection.objects.link(anchor)
    with bpy.context.temp_override(scene=home, view_layer=layer):
        yield
    bpy.data.objects.remove(anchor)
