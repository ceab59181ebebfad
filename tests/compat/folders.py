"""A shot's folder, in which `renderer.py` works."""

import sys
from pathlib import Path

RENDERER = [sys.executable, "-S", str(Path(__file__).with_name("renderer.py"))]
OUTPUT = ("--output", "f.####.png")


class Folder:
    def __init__(self, path, *signs):
        self.path = path
        path.mkdir(parents=True)
        for sign in signs:
            (path / sign).touch()

    def mend(self):
        """No frame waits or fails any more."""
        for sign in (*self.path.glob("hold-*"), *self.path.glob("fail-*")):
            sign.unlink()

    def starts(self):
        path = self.path / "started"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def frames(self):
        """Those that were started, each as often as it was."""
        return sorted(int(start[0]) for start in self.starts())

    def pictures(self):
        return {int(path.name[2:6]): path.read_bytes() for path in self.path.glob("f.????.png")}
