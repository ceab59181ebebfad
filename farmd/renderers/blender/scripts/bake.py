"""Bakes each unbaked simulation into a folder of its own in FARMD_BAKED, and lists them for use_baked.py."""

import functools
import json
import os

import bpy

from .anchor import in_viewport
from .as_rendered import show_as_rendered
from .caches import is_hair, leave_real_folder, load_cache, point_at, stays_on_disk
from .simulations import scenes_at_work, unbaked_simulations
from .zones import point_zone_at, zone_address

BAKED = os.environ["FARMD_BAKED"]
simulations = list(unbaked_simulations())
entries = [
    {
        "folder": str(number),
        "scene": each.scene.name_full,
        "owner": each.owner.name_full,
        "modifier": each.modifier and each.modifier.name,
        "part": each.part,
    }
    for number, each in enumerate(simulations)
]


def tell(news):
    print("\nFARMD_BAKE", news, flush=True)


def is_zone(simulation):
    return bool(simulation.modifier) and simulation.modifier.type == "NODES"


def span_of(simulation):
    has_own = not is_zone(simulation) or simulation.store.use_custom_simulation_frame_range
    holder = simulation.store if has_own else simulation.scene
    return holder.frame_start, holder.frame_end


class Progress:
    """Each pass over the frames is an equal share of the whole."""

    def __init__(self, passes):
        self.passes, self.passed, self.percent = passes, 0, -1

    def follow(self, group, work, watch=None):
        first, last = min(span_of(each)[0] for each in group), max(span_of(each)[1] for each in group)

        def on_frame(*_):
            frame = group[0].scene.frame_current
            share = min(max((frame - first) / (last - first + 1), 0), 1)
            if (percent := int(100 * (self.passed + share) / self.passes)) > self.percent:
                self.percent = min(percent, 100)
                tell(self.percent / 100)
            if watch:
                watch(frame)

        bpy.app.handlers.frame_change_post.append(on_frame)
        work()
        bpy.app.handlers.frame_change_post.remove(on_frame)
        self.passed += 1


def prepare_cache(simulation, folder):
    cache = simulation.store
    if cache.is_baked:  # its files are lost
        point_at(cache, folder)
        with bpy.context.temp_override(point_cache=cache):
            bpy.ops.ptcache.free_bake()
    if stays_on_disk(simulation.modifier):
        point_at(cache, folder)
        cache.use_disk_cache = True
    else:
        leave_real_folder(cache, simulation.modifier)


def write_out(simulation, entry):
    folder, cache = os.path.join(BAKED, entry["folder"]), simulation.store
    entry["span"] = span_of(simulation)
    if not stays_on_disk(simulation.modifier):
        point_at(cache, folder)
        cache.use_disk_cache = True
        if not cache.use_disk_cache:  # Blender's only sign of a write that failed
            raise OSError(f"cannot write the cache of {simulation.name} in {folder}")
    if not (os.listdir(folder) or hasattr(simulation.modifier, "particle_system")):
        raise RuntimeError(f"nothing came of {simulation.name}; bake it or switch it off, and save")
    # What is baked after it sees it as the render will.
    load_cache(cache, simulation.modifier, folder, entry["span"])


def bake_alone(simulation):
    with bpy.context.temp_override(point_cache=simulation.store):
        if bpy.ops.ptcache.bake.poll():
            bpy.ops.ptcache.bake(bake=True)
            return
    # Blender refuses for linked data, but fills its cache when the frames are played.
    first, last = span_of(simulation)
    simulation.store.frame_start = first  # this marks what the cache holds as out of date
    for frame in range(first, last + 1):
        simulation.scene.frame_set(frame)


def bake_caches(pairs):
    """Together, as Bake All Dynamics does it. That leaves out hair, and objects that only nodes lead to."""
    progress.follow([each for each, _ in pairs], lambda: bpy.ops.ptcache.bake_all(bake=True))
    for each, entry in pairs:
        if not each.store.is_baked:
            progress.passed -= not is_hair(each.modifier)
            progress.follow([each], functools.partial(bake_alone, each))
        write_out(each, entry)


def bake_zone(simulation, entry):
    zone, counts = simulation.store, {}

    def count_materials(frame):
        counts.setdefault(len(getattr(zone, "data_blocks", ())), frame)

    address = zone_address(simulation.owner, simulation.modifier, zone)
    progress.follow(
        [simulation], lambda: bpy.ops.object.geometry_node_bake_single(**address), count_materials
    )
    entry["visits"] = [frame for count, frame in counts.items() if count]


def bake_scene(home, pairs):
    group = [each for each, _ in pairs]
    with in_viewport(home, {each.owner for each in group if each.modifier}):
        show_as_rendered(home, group)
        bpy.context.evaluated_depsgraph_get()
        # Zones come last, since they often read a cloth, and run along with its bake anyway.
        if caches := [pair for pair in pairs if not is_zone(pair[0])]:
            bake_caches(caches)
        for each, entry in pairs:
            if is_zone(each):
                bake_zone(each, entry)


def bake_all():
    pairs = list(zip(simulations, entries, strict=True))
    for each, entry in pairs:
        os.mkdir(folder := os.path.join(BAKED, entry["folder"]))
        if is_zone(each):
            point_zone_at(each.store, folder)
        else:
            prepare_cache(each, folder)
    # A background set comes before the scene that stands on it.
    for home in reversed(scenes_at_work()):
        if own := [pair for pair in pairs if pair[0].scene == home]:
            bake_scene(home, own)
    with open(os.path.join(BAKED, "list.json"), "w", encoding="utf-8") as file:
        json.dump(entries, file)


alone = [each for each in simulations if is_zone(each) or is_hair(each.modifier)]
progress = Progress(len(alone) + len({each.scene for each in simulations if not is_zone(each)}))
try:
    bake_all()
except Exception as error:
    tell("failed: " + " ".join(str(error).split()))
    raise
tell("done")
