"""Prints what the scene would render, read and write, as a line of JSON."""

import json
import os
import sys

from .checks import faults
from .cuts import cuts
from .inputs import scene_inputs
from .loaded import render, scene
from .outputs import picture_size, saves_picture
from .question import shot_frames
from .simulations import to_bake, unbakeable


def names_of_files(frames, is_stopped):
    if render.is_movie_format and saves_picture():
        return {
            "movie": render.image_settings.file_format,
            "movie_file": os.path.abspath(render.frame_path()),
        }
    found = [] if is_stopped else cuts(frames)
    return {"outputs": found[0][1] if found else [], "cuts": found[1:]}


def answer(rehearsal):
    """`rehearsal` has seen what the command's scripts did, if it has any."""
    frames, inputs = shot_frames(), scene_inputs()
    inputs, fetched = rehearsal.files(inputs) if rehearsal else (inputs, [])
    facts = {
        "frames": [scene.frame_start, scene.frame_end, scene.frame_step],
        "fps": render.fps / render.fps_base,
        "engine": render.engine,
        "placeholders": render.use_placeholder,
        "overwrite": render.use_overwrite,
        "size": picture_size(),
        "inputs": inputs,
        "fetched": fetched,
        "stopped": rehearsal and rehearsal.stopped,
        "faults": list(faults(frames, rehearsal.unwritten if rehearsal else ())),
    }
    if not (rehearsal and rehearsal.has_baked):
        facts["bakes"] = to_bake()
        facts["faults"] += [("unbaked", sentence) for sentence in unbakeable()]
    try:
        return facts | names_of_files(frames, facts["stopped"])
    except RuntimeError as error:  # an unknown variable in a path
        return {"error": f"Blender cannot name the scene's files: {' '.join(str(error).split())}"}


REHEARSAL = getattr(sys, "farmd_rehearsal", None)
print("\nFARMD_SCENE " + json.dumps(answer(REHEARSAL)), flush=True)
if REHEARSAL:
    REHEARSAL.leave()
