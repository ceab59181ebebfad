"""Edit, replace and delete a real Blender shot's files, kill its processes, and judge without farmd's code.

The seed fixes the blows and their order. Timing decides where each lands.
"""

import argparse
import contextlib
import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import psutil

from tests.shots.night import Night, end_at_once
from tests.support.blender import ON_CPU
from tests.support.farm import Farm
from tests.support.needs import program
from tests.support.waiting import until

FRAMES, VERSIONS = 6, 3
FILES = ("shot.blend", "library.blend", "wood.png", "../far/stone.png")
KILLS = ("renderer", "worker", "shot", "everything")
# Four glowing tiles, each of which shows one file's version, and a fifth that shows the frame.
SCENES = f"""
import bpy, os, shutil
def tile(x, colour=None, texture=None):
    bpy.ops.mesh.primitive_plane_add(size=1, location=(x, 0, 0))
    material = bpy.data.materials.new('m')
    material.use_nodes = True
    nodes, links = material.node_tree.nodes, material.node_tree.links
    glow = nodes.new('ShaderNodeEmission')
    links.new(glow.outputs[0], nodes['Material Output'].inputs[0])
    if texture:
        image = nodes.new('ShaderNodeTexImage')
        image.image = bpy.data.images.load(os.path.abspath(texture))
        image.image.filepath = '//' + texture if texture == 'wood.png' else os.path.abspath(texture)
        links.new(image.outputs[0], glow.inputs[0])
    else:
        glow.inputs[0].default_value = colour
    bpy.context.object.data.materials.append(material)
    return bpy.context.object, glow.inputs[0]
def save(name, version):
    bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath(name), relative_remap=False)
    shutil.copy(name, f'../versions/{{version}}-{{name}}')
for version in range({VERSIONS}):
    colour = [float(at == version) for at in range(3)] + [1]
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.filepaths.save_version = 0
    tile(-2, colour)[0].name = 'prop'
    save('library.blend', version)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.filepaths.save_version = 0
    s = bpy.context.scene
    with bpy.data.libraries.load(os.path.abspath('library.blend'), link=True) as (_, linked):
        linked.objects = ['prop']
    s.collection.objects.link(linked.objects[0])
    bpy.data.libraries[0].filepath = '//library.blend'
    tile(-1, colour), tile(0, texture='wood.png'), tile(1, texture='../far/stone.png')
    counter = tile(2, (0, 0, 0, 1))[1]
    for frame in range(1, {FRAMES} + 1):
        counter.default_value = (frame / {FRAMES}, 0, 0, 1)
        counter.keyframe_insert('default_value', frame=frame)
    bpy.ops.object.camera_add(location=(0, 0, 5))
    s.camera = bpy.context.object
    s.camera.data.type, s.camera.data.ortho_scale = 'ORTHO', 5
    s.render.engine, s.cycles.samples, s.cycles.use_denoising = 'CYCLES', 1, False
    s.render.resolution_x, s.render.resolution_y, s.frame_end = 40, 8, {FRAMES}
    s.render.filepath = '//out/#'
    save('shot.blend', version)
"""
# A start-up script that makes each frame wait for the chaos, so that the shot outlasts its blows.
BRAKE = """
import bpy, os, time
@bpy.app.handlers.persistent
def wait(scene, *_):
    while scene.frame_current > int(os.path.getsize(os.environ['ALLOWED'])):
        time.sleep(0.02)
def register():
    bpy.app.handlers.render_pre.append(wait)
"""


def pixels(folder):
    """None unless every frame is there."""
    read = [oiio.ImageBuf(str(folder / f"{frame}.png")).get_pixels("uint8") for frame in range(1, FRAMES + 1)]
    return np.stack(read).astype(int) if all(each is not None and each.size for each in read) else None


def digests(paths):
    return {hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}


class SceneChaos:
    def __init__(self, night, seed):
        self.night, self.folder, self.chance = night, night.folder, random.Random(seed)
        self.blender, self.versions = program("blender"), self.folder.parent / "versions"
        self.complaints, self.blows, self.finished = [], [], set()
        self.on_disk, self.history, self.references = dict.fromkeys(FILES), [], {}
        self.process = self.shot = None
        for folder in (self.versions, self.folder.parent / "far", self.folder.parent / "startup"):
            folder.mkdir()
        for version in range(VERSIONS):
            for name in ("wood.png", "stone.png"):
                picture = oiio.ImageBuf(np.full((2, 2, 3), 255 * np.eye(3)[version], "uint8"))
                assert picture.write(str(self.versions / f"{version}-{name}"))
        self.put("wood.png", 0), self.put("../far/stone.png", 0)
        self.run_blender("--python-exit-code", "1", "--python-expr", SCENES)
        (self.folder.parent / "startup/brake.py").write_text(BRAKE)
        self.allowed = self.folder.parent / "allowed"
        night.farm.env |= {"BLENDER_USER_SCRIPTS": str(self.folder.parent), "ALLOWED": str(self.allowed)}

    def run_blender(self, *arguments):
        command, env = [self.blender, "-b", *arguments], os.environ | {"PWD": str(self.folder)}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def put(self, name, version, in_place=False):
        source, path = self.versions / f"{version}-{Path(name).name}", self.folder / name
        if in_place:
            path.write_bytes(source.read_bytes())
        else:
            Path(shutil.copy(source, f"{path}@")).replace(path)
        self.on_disk[name] = version
        self.history.append(dict(self.on_disk))

    def change_a_file(self, may_delete):
        name, how = (
            self.chance.choice(FILES),
            self.chance.choice(["edit", "replace", *["delete"] * may_delete]),
        )
        self.blows.append(how)
        if how == "delete":
            (self.folder / name).unlink(missing_ok=True)
            self.on_disk[name] = None
        else:
            others = [version for version in range(VERSIONS) if version != self.on_disk[name]]
            self.put(name, self.chance.choice(others), in_place=how == "edit")

    def family(self):
        roots = self.night.runners() if self.shot else [psutil.Process(self.process.pid)]
        return [*roots, *(child for root in roots for child in root.children(recursive=True))]

    def kill(self, victim):
        words = {"renderer": "blender -b", "worker": "card.serving", "shot": "shots.process"}
        self.blows.append(victim)
        with contextlib.suppress(psutil.Error, IndexError):
            if victim == "everything" or (victim == "shot" and not self.shot):
                end_at_once(self.family())
            else:
                found = [each for each in self.family()[1:] if words[victim] in " ".join(each.cmdline())]
                self.chance.choice(found).kill()

    def line(self, verb, options):
        return [
            verb,
            "--retries",
            "9",
            "--per-card",
            "1",
            *options,
            "--",
            self.blender,
            "-b",
            "shot.blend",
            *ON_CPU,
        ]

    def keep_going(self, options):
        """As the artist would: the same command again, or any command to wake the queue."""
        if self.shot:
            self.night.shots()
        elif self.process is None or self.process.poll() not in (None, 0):
            with open(self.folder.parent / "said.txt", "a") as said:
                self.process = self.night.farm.spawn(
                    *self.line("render", options), cwd=self.folder, stderr=said
                )

    def frames_done(self):
        """Of the newest shot. Only the timing of the blows relies on farmd's word."""
        return max(self.night.farm.get("/shots"), key=lambda shot: shot["created_at"])["frames_done"]

    def play(self, verb, *options):
        """One shot, over the pictures of the last."""
        farm, self.shot, self.process = self.night.farm, None, None
        for name in FILES:
            self.put(name, self.chance.randrange(VERSIONS))
        self.history = self.history[-1:]
        self.allowed.write_bytes(b"")
        if verb == "submit":
            done = farm.command(*self.line(verb, options), cwd=self.folder)
            assert done.returncode == 0, done.stderr
            self.shot = done.stdout.strip()
        is_sealed = verb == "submit" and "--live" not in options
        submitted = self.history[:]
        for frame, victim in zip(range(2, FRAMES), self.chance.sample(KILLS, len(KILLS)), strict=True):
            self.keep_going(options)
            until(lambda: any(each["running"] for each in farm.leases("active")), "a frame to start", 120)
            self.allowed.write_bytes(bytes(frame))
            until(lambda most=frame: self.frames_done() >= most - 1, "frames to finish", 120)
            time.sleep(self.chance.uniform(0, 0.6))  # the moment of the blow
            for blow in self.chance.sample(["change", "kill"], 2):
                self.change_a_file(may_delete=is_sealed) if blow == "change" else self.kill(victim)
            if victim in ("everything", "shot"):
                until(lambda: self.shot or self.process.poll() is not None, "the command to end")
        self.allowed.write_bytes(bytes(FRAMES))
        self.keep_going(options)
        status = farm.command("shots", "wait", self.shot).returncode if self.shot else self.process.wait(300)
        self.judge(f"{verb} {' '.join(options)}", status, submitted if is_sealed else self.history[::-1])

    def reference(self, inputs):
        """What `blender -a` makes of these versions. It leaves them on the disk."""
        key = tuple(inputs.values())
        if key not in self.references:
            for name, version in inputs.items():
                self.put(name, version)
            folder = self.versions / "-".join(map(str, key))
            self.run_blender("shot.blend", "-o", f"{folder}/#", "-a", *ON_CPU)
            self.references[key] = pixels(folder)
        return self.references[key]

    def judge(self, name, status, possible_inputs):
        made = pixels(self.folder / "out")
        if status or made is None:
            self.complaints.append(f"{name} did not finish: status {status}")
        elif not any(abs(made - self.reference(each)).max() <= 1 for each in possible_inputs):
            self.complaints.append(f"{name} is no version's render")
        if lost := self.finished - digests((self.folder / "out").rglob("*")):
            self.complaints.append(f"{name} destroyed {len(lost)} earlier pictures")
        self.finished |= digests((self.folder / "out").glob("*.png"))

    def run(self, rounds):
        """Gives the judge's complaints."""
        for _ in range(rounds):
            for shot in self.chance.sample([("submit",), ("submit", "--live"), ("render",)], 3):
                self.play(*shot)
        return self.complaints


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.shots.scene_chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--rounds", type=int, default=3, help="each has a frozen, a live and a foreground shot"
    )
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="farmd-chaos-"))
    with Farm(folder / "home") as farm, Night(farm.start(), folder) as night:
        chaos = SceneChaos(night, options.seed)
        complaints = chaos.run(options.rounds)
    print(f"{len(chaos.blows)} blows", *complaints, f"{len(complaints)} complaints", sep="\n")
    if complaints:
        sys.exit(f"the files are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
