"""What farmd tells the probe about the shot."""

import json
import os

from .loaded import scene

QUESTION = json.loads(os.environ["FARMD_QUESTION"])


def shot_frames():
    """Those that farmd names, or else the scene's range as the command's own flags change it."""
    if QUESTION["spans"]:
        return sorted({frame for span in QUESTION["spans"] for frame in range(*span)})
    bounds = [scene.frame_start, scene.frame_end, scene.frame_step]
    for at, number, is_offset in QUESTION["changes"]:
        bounds[at] = number + is_offset * bounds[at]
    return list(range(bounds[0], bounds[1] + 1, max(bounds[2], 1)))
