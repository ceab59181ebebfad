"""Measures the scene's colour management, by having Blender save a lattice of colours with it.

So the pictures can be shown without Blender, its OpenColorIO files, or a library as new as those need.
"""

import base64
import contextlib
import functools
import os
import struct
import tempfile
import zlib

import bpy
from mathutils import Color, Matrix, Vector

from .animation import keyed_curves
from .loaded import render, scene

# Most views bend sharply at 0 and 1, so those are nodes.
VIEW_STOPS = (-10, -9, -8, -7, *(half / 2 for half in range(-12, 9)), 5, 6.5, 9)
STOPS_BELOW_ZERO = range(4, -9, -1)  # for the colours that are purer than those of Rec.709
CURVE_INPUTS = (-1000, -1, *((at / 64) ** 2 for at in range(65)), 1.25, 1.5, 2, 4, 16, 1000)
BRADFORD = Matrix(((0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296)))
PRIMARIES = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
TARGA_HEADER_BYTES = 18
FILM_FORMATS = ("DPX", "CINEON")


def matrix_of(convert):
    return Matrix([convert(Color(primary))[:] for primary in PRIMARIES]).transposed()


def nine_numbers(matrix):
    return [float(f"{number:.7g}") for row in matrix for number in row]


def white_balance(settings):
    if not getattr(settings, "use_white_balance", False):
        return Matrix.Identity(3)
    to_cones = BRADFORD @ matrix_of(Color.from_scene_linear_to_xyz_d65)
    found, wanted = (to_cones @ Vector(white) for white in (settings.white_balance_whitepoint, (1, 1, 1)))
    gains = Vector([one / other for one, other in zip(wanted, found, strict=True)])
    return to_cones.inverted() @ Matrix.Diagonal(gains) @ to_cones


def view_curves(mapping):
    """Each channel goes through the levels, its own curve, and then the curve for all."""
    mapping.initialize()
    *own_curves, for_all = mapping.curves
    for own, black, white in zip(own_curves, mapping.black_level, mapping.white_level, strict=True):
        yield {
            "inputs": [round(black + x * max(white - black, 1e-5), 8) for x in CURVE_INPUTS],
            "outputs": [round(mapping.evaluate(for_all, mapping.evaluate(own, x)), 6) for x in CURVE_INPUTS],
        }


def view_grades(settings, frames):
    """What keyframes do to the exposure and the gamma, against their present values."""
    keys = {curve.data_path: curve for curve in keyed_curves(scene) if not curve.mute}
    exposure, gamma = keys.get("view_settings.exposure"), keys.get("view_settings.gamma")
    last = None
    for frame in frames if exposure or gamma else ():
        gain = 2 ** (exposure.evaluate(frame) - settings.exposure) if exposure else 1
        power = max(settings.gamma, 0.01) / max(gamma.evaluate(frame), 0.01) if gamma else 1
        if (gain, power) != last:
            yield [frame, *(float(f"{number:.5g}") for number in (gain, power))]
        last = gain, power


def take_view(bench, settings):
    """All but the curves. Movies and previews are for an sRGB display, if that has the same view."""
    own = (scene.display_settings.display_device, settings.view_transform)
    for display, view in (("sRGB", own[1]), ("sRGB", own[1].partition(" - ")[0]), own):
        with contextlib.suppress(TypeError):  # no such name
            bench.display_settings.display_device, bench.view_settings.view_transform = display, view
            break
    with contextlib.suppress(TypeError):
        bench.view_settings.look = settings.look
    balance = ("use_white_balance", "white_balance_temperature", "white_balance_tint")
    for name in filter(lambda name: hasattr(settings, name), ("exposure", "gamma", *balance)):
        setattr(bench.view_settings, name, getattr(settings, name))


def save_colours(bench, colours, width, path):
    image = bpy.data.images.new("farmd", width, len(colours) // width, float_buffer=True)
    image.pixels.foreach_set([number for colour in colours for number in (*colour, 1)])
    image.save_render(path, scene=bench)
    bpy.data.images.remove(image)


def view_nodes(is_wide):
    below = STOPS_BELOW_ZERO[:: 1 if is_wide else 3]
    return [*(-(2**stop) for stop in below), 0, *(round(2**stop, 6) for stop in VIEW_STOPS)]


def view_table(bench, nodes, to_table, folder):
    back, path = to_table.inverted(), os.path.join(folder, "lattice.tga")
    colours = [back @ Vector((r, g, b)) for b in nodes for g in nodes for r in nodes]
    bench.render.dither_intensity = 0
    bench.render.image_settings.file_format, bench.render.image_settings.color_mode = "TARGA_RAW", "RGB"
    save_colours(bench, colours, len(nodes), path)
    with open(path, "rb") as file:
        saved = file.read()[TARGA_HEADER_BYTES:][: 3 * len(colours)]
    levels = saved[2::3] + saved[1::3] + saved[0::3]
    steps = bytes((level - before) % 256 for before, level in zip(b"\0" + levels, levels, strict=False))
    return base64.b64encode(zlib.compress(steps)).decode()


def film_to_light(bench, folder):
    """These formats get no view, and each Blender has its own way to turn light into their levels."""
    own, measured = render.image_settings, bench.render.image_settings
    if own.file_format not in FILM_FORMATS:
        return None
    measured.file_format, measured.use_cineon_log = own.file_format, own.use_cineon_log
    measured.color_depth, greys = "10", [(at / 96) ** 3 for at in range(97)]
    save_colours(bench, [(grey,) * 3 for grey in greys], len(greys), path := os.path.join(folder, "greys"))
    with open(path, "rb") as file:
        saved = file.read()
    order = ">" if saved[:1] in b"S\x80" else "<"
    pixels = struct.unpack_from(f"{order}{len(greys)}I", saved, *struct.unpack_from(f"{order}I", saved, 4))
    light = {
        round((pixel >> 22) / 1023, 5): grey for pixel, grey in zip(pixels[::-1], greys[::-1], strict=True)
    }
    return {"inputs": sorted(light), "outputs": [round(light[level], 7) for level in sorted(light)]}


def file_to_scene(bench, folder):
    """The output may have a linear colour space of its own."""
    own, measured = render.image_settings, bench.render.image_settings
    if getattr(own, "color_management", "") != "OVERRIDE" or not own.has_linear_colorspace:
        return []
    measured.file_format, measured.color_depth, measured.color_management = "OPEN_EXR", "32", "OVERRIDE"
    measured.linear_colorspace_settings.name = own.linear_colorspace_settings.name
    save_colours(bench, PRIMARIES, 3, path := os.path.join(folder, "primaries.exr"))
    image = bpy.data.images.load(path)
    image.colorspace_settings.is_data = True
    columns = [image.pixels[at : at + 3] for at in (0, 4, 8)]
    bpy.data.images.remove(image)
    return nine_numbers(Matrix(columns).transposed().inverted_safe())


@functools.cache
def measured_view(frames):
    settings, bench = scene.view_settings, bpy.data.scenes.new("farmd")
    # This only lines the nodes up with the view's bends. Blender applies the real settings to the lattice.
    to_table = matrix_of(Color.from_scene_linear_to_rec709_linear) @ white_balance(settings)
    nodes = view_nodes(is_wide=min(map(min, to_table)) < -0.01)
    to_table *= 2**settings.exposure
    try:
        take_view(bench, settings)
        with tempfile.TemporaryDirectory() as folder:
            return {
                "nodes": nodes,
                "table": view_table(bench, nodes, to_table, folder),
                "to_table": nine_numbers(to_table),
                "to_light": film_to_light(bench, folder),
                "to_scene": file_to_scene(bench, folder),
                "curves": list(view_curves(settings.curve_mapping)) if settings.use_curve_mapping else [],
                "grades": list(view_grades(settings, frames)),
            }
    finally:
        bpy.data.scenes.remove(bench)
