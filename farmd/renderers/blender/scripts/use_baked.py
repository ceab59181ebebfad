"""Runs after the command's scripts, and gives each simulation the cache that bake.py made for it."""

import json
import os

import bpy

from .anchor import in_viewport
from .caches import load_cache, point_caches_of
from .zones import point_zone_at, zone_of

BAKED = os.environ["FARMD_BAKED"]
with open(os.path.join(BAKED, "list.json"), encoding="utf-8") as file:
    entries = json.load(file)
scenes = {each.name_full: each for each in bpy.data.scenes}
things = {each.name_full: each for each in bpy.data.objects}
visits = {}

for entry in entries:
    folder = os.path.join(BAKED, entry["folder"])
    modifier = entry["modifier"] and things[entry["owner"]].modifiers[entry["modifier"]]
    if "span" in entry:
        world = scenes[entry["scene"]].rigidbody_world
        cache = point_caches_of(modifier)[entry["part"]] if modifier else world.point_cache
        load_cache(cache, modifier, folder, entry["span"])
    else:
        point_zone_at(zone_of(modifier, entry["part"]), folder)
        for frame in entry["visits"]:
            visits.setdefault((entry["scene"], frame), []).append(modifier)

# A zone's bake has only the names of its materials. Blender finds them when the viewport shows such a frame.
for (name, frame), modifiers in visits.items():
    home = scenes[name]
    own_frame = home.frame_current
    for modifier in modifiers:
        modifier.show_viewport = True
    with in_viewport(home, [modifier.id_data for modifier in modifiers]):
        bpy.context.evaluated_depsgraph_get()
        home.frame_set(frame)
        home.frame_current = own_frame
