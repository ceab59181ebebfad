"""An artist's folder whose files the tests freeze."""

import os
import time
from pathlib import Path

from farmd.render import frozen
from farmd.render.frozen.store import Store
from farmd.render.rules.spec import RunOptions, SceneFacts, Spec


def spec_of(scene, shot_id, *arguments, program="blender", **fields):
    scene = Path(scene)
    argv = (str(program), "-b", scene.name, *arguments)
    facts, run = SceneFacts((str(scene),)), RunOptions(renderer="blender", profile_folders=())
    spec = Spec(shot_id, "shot", argv, str(scene.parent), {}, "", "1", "logs", run=run, scene=facts)
    return spec._replace(**fields)


class Project:
    def __init__(self, folder):
        self.folder, self.said = folder, []
        self.scene = self.write("shot/scene.blend", b"scene")

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def freeze(self, shot_id, *inputs, asked_at=None, **fields):
        paths = [str(path) for path in (self.scene, *inputs)]
        spec = spec_of(self.scene, shot_id, **fields)
        return frozen.freeze(spec, paths, asked_at or time.time(), self.said.append)

    @staticmethod
    def stored():
        return sorted(Path(file.path).read_bytes() for file in Store().stored().values())

    @staticmethod
    def copies():
        return os.listdir(Store().copies) + os.listdir(Store().gone)


def place(facts, path):
    return Path(frozen.in_copy(facts.frozen, str(path)))
