"""The files that the loaded scene reads. Each folder is listed once, however many paths lead into it."""

import functools
import os
import re

import bpy

from .paths import all_point_caches, disk_cache_folder, full_path, path_holders

FOLDER_ATTRIBUTES = ("bake_directory", "cache_directory", "directory")


def split_number(name):
    """The text before a file's last number, its digits, and the text after it. None with no number."""
    stem, ending = os.path.splitext(name)
    match = re.fullmatch(r"(|.*[^0-9])([0-9]+)([^0-9]*)", stem, re.DOTALL)
    return match and (match[1], match[2], match[3] + ending)


@functools.cache
def names_in(folder):
    try:
        return os.listdir(folder)
    except OSError:
        return []


@functools.cache
def sequences_in(folder):
    found = {}
    for name in names_in(folder):
        if parts := split_number(name):
            found.setdefault(os.path.normcase(f"{parts[0]}/{parts[2]}"), []).append(name)
    return found


def sequence_files(path):
    """The files whose names differ from this one's in the number alone."""
    folder, name = os.path.split(path)
    if not (parts := split_number(name)):
        return [path]
    names = sequences_in(folder).get(os.path.normcase(f"{parts[0]}/{parts[2]}"), ())
    return [os.path.join(folder, each) for each in names]


def tile_files(image, path):
    for tile in image.tiles:
        row, column = divmod(tile.number - 1001, 10)
        yield path.replace("<UDIM>", str(tile.number)).replace("<UVTILE>", f"u{column + 1}_v{row + 1}")


def view_files(path):
    """A stereo picture or movie has a file for each eye, and the path names one of them."""
    suffixes = {view.file_suffix for home in bpy.data.scenes for view in home.render.views}
    stem, ending = os.path.splitext(path)
    stems = [stem.removesuffix(suffix) for suffix in suffixes if stem.endswith(suffix)]
    return [path, *(each + suffix + ending for each in stems for suffix in suffixes)]


@functools.cache
def files_below(folder):
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def cache_files_in(folder, *beginnings):
    """A cache's folder may be a shared one, such as `//`, so its files are known by their names."""
    names = (name for name in names_in(folder) if name.startswith(beginnings or ""))
    return [os.path.join(folder, name) for name in names if beginnings or name.endswith(".bphys")]


def usd_layers(path):
    try:
        from pxr import UsdUtils
    except ImportError:  # this Blender has no USD for Python
        return []
    layers, assets, _ = UsdUtils.ComputeAllDependencies(path)
    return [os.path.abspath(each) for each in (*(layer.realPath for layer in layers), *assets)]


def is_sequence(owner):
    return getattr(owner, "source", "") == "SEQUENCE" or getattr(owner, "is_sequence", False)


def folder_files(owner, attribute, path):
    if hasattr(owner, "elements"):
        return [os.path.join(path, element.filename) for element in owner.elements]
    if attribute == "cache_directory":
        parts = ("config", "data", "guiding", "mesh", "noise", "particles")
    else:
        parts = [str(bake.bake_id) for bake in owner.bakes] if hasattr(owner, "bakes") else ("blobs", "meta")
    return [file for part in parts for file in files_below(os.path.join(path, part))]


def files_of(owner, attribute):
    """The files that this path stands for, whether or not they are there."""
    path = full_path(owner, attribute)
    if isinstance(owner, bpy.types.PointCache):
        return cache_files_in(path)
    if isinstance(owner, bpy.types.OceanModifier):
        return cache_files_in(path, "disp_", "foam_", "normal_", "spray_")
    if attribute in FOLDER_ATTRIBUTES:
        return folder_files(owner, attribute, path)
    if getattr(owner, "source", "") == "TILED":
        return list(tile_files(owner, path))
    return sequence_files(path) if is_sequence(owner) else [path]


def companions(owner, path):
    if getattr(owner, "use_multiview", False):
        return view_files(path)
    if path.endswith(".osl"):
        return [path, path.removesuffix("l") + "o"]  # the compiled shader
    if path.lower().endswith((".usd", ".usda", ".usdc")) and os.path.isfile(path):
        return [path, *usd_layers(path)]
    return [path]


def scene_inputs():
    found = {bpy.data.filepath: None}
    for folder in set(map(disk_cache_folder, all_point_caches())) - {None}:
        found.update(dict.fromkeys(cache_files_in(folder)))
    for owner, attribute in path_holders():
        files = files_of(owner, attribute)
        found.update(dict.fromkeys(each for file in files for each in companions(owner, file)))
    return [path for path in found if os.path.isfile(path)]
