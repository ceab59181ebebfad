"""Prints what the scene would render and write, as a line of JSON."""

import json
import os

from .checks import warnings
from .inputs import scene_inputs
from .loaded import render, scene
from .outputs import compositor_outputs, outputs

is_movie = render.is_movie_format
answer = {
    "frames": [scene.frame_start, scene.frame_end, scene.frame_step],
    "fps": render.fps / render.fps_base,
    "engine": render.engine,
    "movie": render.image_settings.file_format if is_movie else None,
    "movie_file": os.path.abspath(render.frame_path()) if is_movie else None,
    "placeholders": render.use_placeholder,
    "overwrite": render.use_overwrite,
    "outputs": [] if is_movie else outputs(render.image_settings) + compositor_outputs(),
    "inputs": scene_inputs(),
    "warnings": list(warnings()),
}
print("\nFARMD_SCENE " + json.dumps(answer), flush=True)
