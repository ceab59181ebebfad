"""`farmd render` around the stand-in renderer, in a folder of its own."""

import json
import sys
from pathlib import Path

import psutil

from farmd.render.rules.ranges import format_frames
from tests.support.waiting import until

STANDIN = [sys.executable, str(Path(__file__).with_name("standin.py")), "{frame}"]
PAINTER = [sys.executable, str(Path(__file__).with_name("painter.py"))]
OUTPUT = "out/f.####.png"


def recorded(path):
    """Each frame's last line in a record. A line that is still being written is left out."""
    lines = [json.loads(line) for line in path.read_text().split("\n")[1:-1]]
    return {line["frame"]: line for line in lines if "frame" in line}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ending(process):
    """The exit status, and what it said."""
    said = process.stderr.read()
    return process.wait(60), said


class Studio:
    def __init__(self, farm, tmp_path):
        self.farm, self.folder = farm, tmp_path / "prójekt 1"
        self.folder.mkdir()
        if farm:  # shots note there what they replace, and give it up for room
            farm.env |= dict.fromkeys(("XDG_STATE_HOME", "LOCALAPPDATA"), str(tmp_path / "state"))

    @staticmethod
    def line(options, *rules):
        return ["render", *options.split(), "--", *STANDIN, *rules]

    def render(self, options, *rules, **popen):
        return self.farm.command(*self.line(options, *rules), cwd=self.folder, **popen)

    def begin(self, options, *rules, **popen):
        return self.farm.spawn(*self.line(options, *rules), cwd=self.folder, **popen)

    def touch(self, name):
        (self.folder / name).touch()

    def starts(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("starts/*"))]

    def started(self, count):
        until(lambda: len(self.starts()) >= count, f"{count} starts")
        return self.starts()

    def frames(self, since=0):
        return sorted(int(start["frame"]) for start in self.starts()[since:])

    def cards(self, frame=None):
        return [start["gpu"] for start in self.starts() if frame is None or start["frame"] == str(frame)]

    def waiting(self, count=1):
        until(lambda: len(self.farm.leases("waiting")) == count, f"{count} waiting")

    def pin(self, index, mode):
        self.farm.http.put(
            f"/gpus/{index}/pin", json={"mode": mode}, headers=self.farm.admin
        ).raise_for_status()

    def log(self, frame):
        [path] = self.folder.rglob(f"frame-{frame:04}.log")
        return path.read_text()

    @property
    def record(self):
        [path] = self.folder.rglob("record-*.jsonl")
        return path

    @property
    def done(self):
        lines = [line for path in self.folder.rglob("record-*.jsonl") for line in recorded(path).values()]
        return format_frames(line["frame"] for line in lines if line["state"] == "done")

    def plan(self, **tries):
        """What the painter does wrong, as in `f3=["cut", "crash"]` for frame 3's first two tries."""
        plan = {name.removeprefix("f"): actions for name, actions in tries.items()}
        (self.folder / "plan.json").write_text(json.dumps(plan))

    @staticmethod
    def paint_line(options, *arguments):
        frames = () if "--warm" in options else ("{start}", "{end}")
        return ["render", "--output", OUTPUT, *options.split(), "--", *PAINTER, *frames, *arguments]

    def paint(self, options, *arguments, **popen):
        return self.farm.command(*self.paint_line(options, *arguments), cwd=self.folder, **popen)

    def painted(self):
        """The frames that the painter began since the last call."""
        path = self.folder / "painted.txt"
        frames = sorted(map(int, path.read_text().split())) if path.exists() else []
        path.unlink(missing_ok=True)
        return frames

    def picture(self, frame):
        return self.folder / "out" / f"f.{frame:04}.png"
