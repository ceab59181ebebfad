"""Reads pictures with OpenImageIO. A damaged file can crash a decoder, so only helpers import this."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import OpenImageIO as oiio
from numpy.typing import NDArray

Pixels = NDArray[Any]

MAX_PIXELS = 2**28  # 16,384 by 16,384
_STRIP_VALUES = 2**23  # 32 MiB of floats are read at a time, whatever the picture's size
# The decoder unpacks whole blocks of rows, with all their channels, and holds a few copies of each.
_BLOCK_VALUES = 2**26
_EXR_BLOCK_ROWS = {"none": 1, "rle": 1, "zips": 1, "zip": 16, "pxr24": 16}
_EXR_BLOCK_ROWS |= dict.fromkeys(("piz", "b44", "b44a", "dwaa", "htj2k32"), 32)
_MOST_BLOCK_ROWS = 256
PREVIEW_SIDE, PREVIEW_BYTES = 640, 64 * 1024
_PREVIEW_QUALITIES = (80, 60, 40, 20, 5)
# Blender dithers 8-bit files, so its black has a few pixels of level 1.
_BLACK_IN_LEVELS, _BLACK_IN_LIGHT = 1.5 / 255, 1e-6
_MAIN_LAYERS = ("", "composite.combined", "rgba", "beauty", "c")

oiio.attribute("threads", 2)  # the renderers need the cores
oiio.attribute("exr_threads", 2)
oiio.attribute("imageinput:strict", 1)
oiio.attribute("limits:imagesize_MB", 0)  # its refusal would read like damage, so MAX_PIXELS decides


class UnreadableError(Exception):
    """The file is not a whole picture."""


class TooLargeError(Exception):
    """The picture has more than MAX_PIXELS, or the decoder would need too much memory for it."""


class Reading(NamedTuple):
    is_black: bool
    bad_values: int  # NaNs in any channel, and infinities in the colours
    small: Pixels | None  # in display colours; None for a deep image
    size: tuple[int, int]  # of the whole frame


class _Colours(NamedTuple):
    """Where the picture is, among a file's parts and channels."""

    part: int
    channels: list[int]
    alpha: int | None


@contextlib.contextmanager
def _utf8_name(path: str) -> Iterator[str]:
    """OpenImageIO takes only names whose bytes are UTF-8, so on Linux it gets a link to any other file."""
    name = os.fsencode(path).decode(errors="replace")
    if name.encode() == os.fsencode(path):
        yield name
        return
    link = "picture" + os.path.splitext(name)[1].encode("ascii", "ignore").decode()
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(os.path.abspath(path), os.path.join(folder, link))
        descriptor = os.open(folder, os.O_RDONLY)  # the temporary folder's own name may be no better
        try:
            yield f"/proc/self/fd/{descriptor}/{link}"
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    with _utf8_name(path) as name:
        image = oiio.ImageInput.open(name)
        if image is None:
            raise UnreadableError(oiio.geterror())
        try:
            yield image
        finally:
            image.geterror()  # or OpenImageIO prints it
            image.close()


def knows_compression(path: str) -> bool:
    """OpenImageIO calls an EXR compression that it has never heard of `zip`."""
    with contextlib.suppress(UnreadableError), _opened(path) as image:
        return bool(image.spec().get_string_attribute("compression") != "zip")
    return False


def _parts(path: str) -> list[tuple[int, Any]]:
    """It opens the file for itself: after a seek past the last part, the WebP decoder reads nothing."""
    specs: list[tuple[int, Any]] = []
    with _opened(path) as image:
        while not specs or image.seek_subimage(len(specs), 0):
            spec = oiio.ImageSpec(image.spec())
            if spec.width * spec.height > MAX_PIXELS:
                raise TooLargeError(f"it has {spec.width} by {spec.height} pixels")
            specs.append((len(specs), spec))
    return specs


def _find_colours(specs: list[tuple[int, Any]]) -> _Colours:
    """A layered EXR may have no plain R, G and B: Blender's are named like `ViewLayer.Combined.R`."""
    found = []
    for part, spec in specs:
        names = {name.lower(): at for at, name in enumerate(spec.channelnames)}
        for prefix in (name[:-1] for name in names if name.rpartition(".")[2] == "r"):
            if prefix + "g" in names and prefix + "b" in names:
                layer = prefix[:-1] or spec.get_string_attribute("name").lower()
                rank = 0 if layer in _MAIN_LAYERS else 1 if "combined" in layer else 2
                found.append(
                    (rank, _Colours(part, [names[prefix + c] for c in "rgb"], names.get(prefix + "a")))
                )
    if found:
        return min(found, key=lambda candidate: candidate[0])[1]
    return _Colours(0, [0, 1, 2] if specs[0][1].nchannels >= 3 else [0, 0, 0], None)


def _block_rows(image: Any, spec: Any) -> int:
    """How many rows the file compresses together."""
    if spec.tile_height or image.format_name() != "openexr":
        return int(spec.tile_height or 32)
    rows = _EXR_BLOCK_ROWS.get(spec.get_string_attribute("compression").partition(":")[0], _MOST_BLOCK_ROWS)
    if spec.width * min(rows, spec.height) * spec.nchannels > _BLOCK_VALUES:
        raise TooLargeError(f"it compresses {rows} rows of {spec.width} pixels and {spec.nchannels} channels")
    return rows


def _strip(image: Any, part: int, spec: Any, rows: range, channels: range) -> Pixels:
    y_range, chosen = (spec.y + rows.start, spec.y + rows.stop), (channels.start, channels.stop)
    if spec.tile_width:
        box = (spec.x, spec.x + spec.width, *y_range, spec.z, spec.z + 1)
        strip = image.read_tiles(part, 0, *box, *chosen, "float")
    else:
        strip = image.read_scanlines(part, 0, *y_range, spec.z, *chosen, "float")
    if strip is None or image.has_error:
        raise UnreadableError(image.geterror())
    return np.reshape(strip, (-1, spec.width, len(channels)))


def _strips(image: Any, part: int, spec: Any, kept: list[int]) -> Iterator[tuple[int, Pixels, int]]:
    """For each band of rows: its first row's number, the `kept` channels, and the NaNs in all channels."""
    image.seek_subimage(part, 0)
    unit = _block_rows(image, spec)
    height = unit * max(_STRIP_VALUES // (spec.width * spec.nchannels * unit), 1)
    together = max(_STRIP_VALUES // (spec.width * height), 4)
    for top in range(0, spec.height, height):
        rows, nans = range(top, min(top + height, spec.height)), 0
        band = np.empty((len(rows), spec.width, len(kept)), np.float32)
        for first in range(0, spec.nchannels, together):
            channels = range(first, min(first + together, spec.nchannels))
            strip = _strip(image, part, spec, rows, channels)
            nans += int(np.count_nonzero(np.isnan(strip)))
            for at, channel in enumerate(kept):
                if channel in channels:
                    band[..., at] = strip[..., channel - first]
        yield top, band, nans


def _holds_light(spec: Any) -> bool:
    """Floating-point files hold linear light. The others hold display levels already."""
    return spec.format.basetype in (oiio.HALF, oiio.FLOAT, oiio.DOUBLE)


def _for_display(colours: Pixels, spec: Any) -> Pixels:
    levels = np.clip(np.nan_to_num(colours), 0, 1)
    if _holds_light(spec):
        levels = np.where(levels <= 0.0031308, levels * 12.92, 1.055 * levels ** (1 / 2.4) - 0.055)  # sRGB
    return np.ascontiguousarray(levels * 255 + 0.5, np.uint8)


def read(path: str) -> Reading:
    """Decode every pixel of every part. Raises UnreadableError or TooLargeError."""
    specs = _parts(path)
    where = _find_colours(specs)
    with _opened(path) as image:
        main = specs[where.part][1]
        step = max(max(main.width, main.height) // (2 * PREVIEW_SIDE), 1)
        bad_values, brightest, alphas, bands = 0, 0.0, set(), []
        kept = where.channels if where.alpha is None else [*where.channels, where.alpha]
        for part, spec in specs:
            if spec.deep:
                if image.read_native_deep_image(part, 0) is None or image.has_error:
                    raise UnreadableError(image.geterror())
                continue
            for top, strip, nans in _strips(image, part, spec, kept if part == where.part else []):
                bad_values += nans
                if part == where.part:
                    colours = strip[..., :3]
                    bad_values += int(np.isposinf(colours).sum()) if len(set(where.channels)) > 1 else 0
                    brightest = max(brightest, float(np.fmax.reduce(colours, axis=None, initial=0)))
                    if where.alpha is not None:
                        alphas |= {strip[..., 3].min(), strip[..., 3].max()}
                    bands.append(_for_display(colours[-top % step :: step, ::step], spec))
    # A shadow on a transparent background is all in the alpha channel.
    is_black = brightest <= (_BLACK_IN_LIGHT if _holds_light(main) else _BLACK_IN_LEVELS) and len(alphas) < 2
    small = np.concatenate(bands) if bands else None
    return Reading(is_black and bool(bands), bad_values, small, (main.full_width, main.full_height))


def display_pixels(path: str) -> Pixels:
    """The picture as 8-bit RGB over black, of shape (height, width, 3). Raises as `read` does."""
    specs = _parts(path)
    where = _find_colours(specs)
    with _opened(path) as image:
        spec = specs[where.part][1]
        strips = _strips(image, where.part, spec, where.channels)
        pixels = np.concatenate([_for_display(strip, spec) for _, strip, _ in strips])
    if spec.roi == spec.roi_full:
        return pixels
    # An EXR may store less than the whole frame, or more, and a different part in each frame.
    frame = oiio.ImageBuf(oiio.ImageSpec(spec.full_width, spec.full_height, 3, "uint8"))
    oiio.ImageBufAlgo.paste(frame, spec.x - spec.full_x, spec.y - spec.full_y, 0, 0, oiio.ImageBuf(pixels))
    return np.asarray(frame.get_pixels("uint8"))


def fitted(pixels: Pixels, height: int, width: int) -> Pixels:
    """Scaled to this size, with black bars if its shape differs."""
    size = oiio.ROI(0, width, 0, height, 0, 1, 0, 3)
    frame = oiio.ImageBufAlgo.fit(oiio.ImageBuf(pixels), "triangle", roi=size)
    return np.asarray(frame.get_pixels("uint8", size))


def preview(pixels: Pixels) -> bytes | None:
    """A JPEG of at most PREVIEW_SIDE each way and PREVIEW_BYTES."""
    height, width = pixels.shape[:2]
    scale = min(PREVIEW_SIDE / max(width, height), 1)
    size = oiio.ROI(0, max(round(width * scale), 1), 0, max(round(height * scale), 1), 0, 1, 0, 3)
    small = oiio.ImageBufAlgo.resize(oiio.ImageBuf(pixels), "triangle", roi=size)
    with (
        tempfile.TemporaryDirectory() as folder,
        _utf8_name(path := os.path.join(folder, "preview.jpg")) as name,
    ):
        for quality in _PREVIEW_QUALITIES:
            small.specmod().attribute("Compression", f"jpeg:{quality}")
            if small.write(name) and os.path.getsize(path) <= PREVIEW_BYTES:
                with open(path, "rb") as file:
                    return file.read()
    return None
