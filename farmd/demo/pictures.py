"""The demo's pictures. Each scene is a function of `phase`, which runs from 0 to 1 over a shot."""

from collections.abc import Callable
from typing import Any

import numpy as np
import OpenImageIO as oiio
from numpy.typing import NDArray

Pixels = NDArray[Any]
Colour = tuple[float, float, float]

_WIDTH, _HEIGHT = 640, 360
_ASPECT = _WIDTH / _HEIGHT
# Arrays are rows by columns by colours. _X runs across and _Y down, both in picture heights.
_X = np.linspace(0, _ASPECT, _WIDTH, dtype=np.float32)[None, :, None]
_Y = np.linspace(0, 1, _HEIGHT, dtype=np.float32)[:, None, None]


def _mix(under: Pixels | Colour, over: Pixels | Colour, cover: Pixels | float) -> Pixels:
    below, above = np.asarray(under, np.float32), np.asarray(over, np.float32)
    mixed: Pixels = below + (above - below) * np.clip(cover, 0, 1)
    return mixed


def _inside(distance: Pixels) -> Pixels:
    """1 where `distance` is positive, with an edge one pixel wide."""
    return np.asarray(np.clip(distance * _HEIGHT + 0.5, 0, 1))


def _ridge(x: Pixels, seed: int, octaves: int) -> Pixels:
    waves = (np.sin(x * 2.3 * 2.1**n + seed * (1.7 + n)) / 1.9**n for n in range(octaves))
    return np.asarray(sum(waves), np.float32)


def _hills(sky: Pixels, phase: float, line: float, far: Colour, near: Colour, octaves: int = 6) -> Pixels:
    """Four ranges. The nearer ones are darker and pass by faster."""
    for layer in range(4):
        top = line + 0.055 * layer + _ridge(_X + phase * 0.25 * (layer + 1), layer + 2, octaves) * 0.045
        sky = _mix(sky, _mix(far, near, layer / 3) + np.clip(_Y - top, 0, 0.2) * 0.25, _inside(_Y - top))
    return sky


def _sun(sky: Pixels, x: float, y: float, glow: Colour) -> Pixels:
    distance = np.hypot(_X - x, _Y - y)
    return _mix(_mix(sky, glow, np.exp(-distance * 4.5)), (1, 0.97, 0.86), _inside(0.055 - distance))


def _mirrored(picture: Pixels, shore: float, phase: float, water: Colour) -> Pixels:
    depth = _Y[..., 0] - shore
    ripple = np.sin(900 * np.sqrt(np.abs(depth)) / 6 + phase * 60 + np.sin(_X[..., 0] * 7) * 0.8)
    rows = np.clip((shore - depth * 1.25 + ripple * depth * 0.05) * _HEIGHT, 0, _HEIGHT - 1).astype(int)
    return _mix(picture, _mix(picture[rows, np.arange(_WIDTH)], water, 0.3), _inside(_Y - shore))


def _harbour(phase: float) -> Pixels:
    zenith = _mix((0.25, 0.45, 0.75), (0.1, 0.07, 0.28), phase)
    horizon = _mix((1, 0.85, 0.55), (1, 0.35, 0.25), phase)
    sky = _sun(_mix(zenith, horizon, _Y * 2), 1.2 - phase * 0.3, 0.17 + phase * 0.26, (1, 0.78, 0.45))
    picture = _hills(sky, phase, 0.43, (0.62, 0.38, 0.47), (0.1, 0.08, 0.2))
    mast, above = _X - 0.25 - phase * 0.9, 0.655 - _Y
    to_edge = np.where(mast > 0, 0.075 - mast, 0.075 + mast * 1.6) - above * 0.45
    sail = _inside(np.minimum(to_edge, above - 0.02))
    hull = _inside(np.minimum(0.075 + above * 0.9 - np.abs(mast - 0.01), 0.012 - above))
    picture = _mix(picture, (1, 0.92, 0.82), sail * _inside(np.abs(mast) - 0.002))
    picture = _mix(picture, (0.05, 0.03, 0.08), hull)
    return _mirrored(picture, 0.665, phase, (0.1, 0.12, 0.3))


def _aurora(phase: float) -> Pixels:
    stars = np.random.default_rng(7).random((_HEIGHT, _WIDTH, 1), np.float32) ** 1500
    sky = _mix((0.01, 0.02, 0.09), (0.03, 0.16, 0.25), _Y * 1.6) + stars * 0.8
    for band in range(2):
        height = 0.3 + 0.1 * band + _ridge(_X * 0.7 + phase * (1.5 - 2.5 * band), band + 1, 2) * 0.08 - _Y
        rays = 0.7 + 0.16 * _ridge(_X * 7 + phase * 9, band, 4)
        glow = np.exp(np.where(height > 0, -height * 7, height * 45)) * rays
        sky = sky + _mix((0.15, 0.95, 0.55), (0.65, 0.2, 0.95), height * 4.5) * glow * 0.75
    return _mirrored(_hills(sky, phase, 0.52, (0.08, 0.2, 0.3), (0, 0.02, 0.05)), 0.74, phase, (0, 0.04, 0.1))


def _dunes(phase: float) -> Pixels:
    sky = _mix(_mix((0.2, 0.25, 0.5), (0.3, 0.62, 0.82), phase), (1, 0.86, 0.66), _Y * 1.7)
    sky = _sun(sky, 0.45 + phase * 0.4, 0.52 - phase * 0.32, (1, 0.9, 0.66))
    return _hills(sky, phase * 2, 0.6, (0.93, 0.66, 0.45), (0.5, 0.2, 0.14), octaves=2)


def _marbles(phase: float) -> Pixels:
    """A turntable of five glossy balls, painted from the farthest to the nearest."""
    colours = ((0.9, 0.4, 0.2), (0.15, 0.6, 0.65), (0.95, 0.75, 0.25), (0.85, 0.85, 0.9), (0.5, 0.3, 0.75))
    picture = _mix((0.5, 0.53, 0.6), (0.1, 0.11, 0.15), np.hypot((_X - _ASPECT / 2) * 0.8, _Y - 0.62))
    angles = [2 * np.pi * (phase + number / len(colours)) for number in range(len(colours))]
    for angle, colour in sorted(zip(angles, colours, strict=True), key=lambda ball: np.cos(ball[0])):
        size = float(0.15 + 0.04 * np.cos(angle))
        x = (_X - _ASPECT / 2 - float(0.5 * np.sin(angle))) / size
        y = (_Y - float(0.5 + 0.1 * np.cos(angle))) / size
        picture = picture * (1 - 0.75 * np.exp(-((x - 0.15) ** 2 + ((y - 1) * 4.5) ** 2)))
        z = np.sqrt(np.clip(1 - x**2 - y**2, 0, 1))
        light = 0.16 + 0.9 * np.clip(z * 0.6 - x * 0.45 - y * 0.65, 0, 1) + 0.35 * (1 - z) ** 3
        shine = np.exp(-((x + 0.33) ** 2 + (y + 0.45) ** 2) * 45)
        ball = np.asarray(colour, np.float32) * light + shine
        picture = _mix(picture, ball, _inside((1 - np.hypot(x, y)) * size))
    return picture


SCENES: dict[str, Callable[[float], Pixels]] = {
    "harbour": _harbour,
    "aurora": _aurora,
    "dunes": _dunes,
    "marbles": _marbles,
    "black": lambda phase: np.zeros((_HEIGHT, _WIDTH, 3), np.float32),
}


def paint(scene: str, phase: float, path: str) -> None:
    """The path's ending chooses the format."""
    picture = oiio.ImageBuf((np.clip(SCENES[scene](phase), 0, 1) * 255).astype(np.uint8))
    picture.specmod().attribute("compression", "jpeg:80" if path.endswith(".jpg") else "zip")
    if not picture.write(path):
        raise OSError(picture.geterror())
