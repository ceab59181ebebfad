"""The releases in git's history, and an installation whose files a test can replace."""

import compileall
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.needs import REPOSITORY, program, require

RELEASES = {"1.0.0": "02ff08a", "1.1.0": "96f11cd"}
TODAY = "today"
WHEEL = {"farmd": "farmd", "deploy": "farmd/_deploy", "migrations": "farmd/_migrations", "web": "farmd/_web"}


def check_out(version, folder):
    """Its source and its manual, compiled as pip would."""
    if version == TODAY:
        for name in (*WHEEL, "docs"):
            shutil.copytree(REPOSITORY / name, folder / name)
    else:
        command = [program("git"), "archive", RELEASES[version], *WHEEL, "docs"]
        archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
        require(archive.returncode == 0, f"needs {version} in git's history; try git fetch --unshallow")
        subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


class Installation:
    """A virtual environment that borrows the tests' libraries. `sources` gives a version's checkout."""

    def __init__(self, folder, sources, version):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self._sources = folder, str(folder / "bin/python"), sources
        self.version, self.source = version, sources(version)
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        libraries = [path for path in sys.path if path.endswith("-packages")]
        (packages / "libraries.pth").write_text("\n".join(libraries))
        self.package, self.farmd = packages / "farmd", [self.python, "-P", "-m", "farmd"]
        self._lay_out(self.source)

    def _lay_out(self, source):
        for folder, place in WHEEL.items():
            shutil.copytree(source / folder, self.package.parent / place)

    def remove(self):
        shutil.rmtree(self.package, ignore_errors=True)

    def upgrade(self):
        """As pip does it: the old files go, and today's take their place."""
        self.remove()
        self._lay_out(self._sources(TODAY))

    def ruin(self):
        """The worst that a next version could be: no file of it fits the processes that are running."""
        for path in self.package.rglob("*"):
            if path.is_file():
                path.write_text("raise SystemExit('this file is of another version')")

    def serve(self, farm):
        """Starts the farm with this installation's daemon, now and at each restart."""
        farm.serve = [*self.farmd, *farm.serve[farm.serve.index("serve") :]]
        return farm.start(cwd=self.folder)

    def spawn(self, farm, *arguments, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        plain = {"text": True, "cwd": self.folder, "env": farm.env | (env or {}), **pipes}
        return farm.adopt(subprocess.Popen([*self.farmd, *map(str, arguments)], **plain | options))

    def command(self, farm, *arguments, **options):
        """Its exit status, and all that it printed."""
        process = self.spawn(farm, *arguments, stderr=subprocess.STDOUT, **options)
        output = process.communicate(timeout=120)[0]
        return process.returncode, output

    def output(self, farm, *arguments, **options):
        """The standard output of a command that must succeed."""
        process = self.spawn(farm, *arguments, **options)
        printed, said = process.communicate(timeout=120)
        assert process.returncode == 0, said
        return printed


def lost(then, now, passing=(), path=""):
    """Where today's JSON lacks something of the old one. It may have more, and `passing` keys may differ."""
    if isinstance(then, dict) and isinstance(now, dict):
        gone = [f"{path}.{key} has gone" for key in then if key not in now]
        kept = (key for key in then if key in now and key not in passing)
        return gone + [each for key in kept for each in lost(then[key], now[key], passing, f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [each for at, pair in pairs for each in lost(*pair, passing, f"{path}.{at}")]
    return [] if then == now else [f"{path}: {then!r} became {now!r}"]
