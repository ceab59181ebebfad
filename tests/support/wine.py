"""The Windows CPython that `.ci/wine` builds, in a Wine prefix that belongs to one test run."""

import contextlib
import os
import select
import shutil
import subprocess
from functools import partial
from pathlib import Path

from tests.support.needs import REPOSITORY, program, require


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _copy_prefix(source, target):
    """Its own registry and wineserver. Only what is in the Windows folder, which is large, is shared."""
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("windows"))
    (windows := target / "drive_c/windows").mkdir()
    for entry in (source / "drive_c/windows").iterdir():
        if entry.name.lower() in ("installer", "temp"):
            (windows / entry.name).mkdir()
        elif entry.name.lower() == "system32":  # scheduled tasks are files in it
            (windows / entry.name / "tasks").mkdir(parents=True)
            for part in entry.iterdir():
                if part.name.lower() != "tasks":
                    (windows / entry.name / part.name).symlink_to(part)
        else:
            (windows / entry.name).symlink_to(entry)


def _fixed_layout():
    """A launcher that turns random addresses off, unless the system forbids that, as Docker does.

    Debian's Wine has no preloader. So now and then a new process's heap lands on a page that Windows needs,
    and starting it fails with "Internal error".
    """
    launcher = [program("setarch"), "--addr-no-randomize"]
    return [] if subprocess.run([*launcher, "true"], capture_output=True).returncode else launcher


def _one_core():
    """A launcher. Most Windows calls are messages to the wineserver, which cost far more between cores."""
    cores = sorted(os.sched_getaffinity(0))
    return [program("taskset"), "--cpu-list", str(cores[os.getpid() % len(cores)])]


class Wine:
    """A Windows machine. Its services run on until the block ends."""

    def __init__(self, folder):
        self._wine = [*_one_core(), *_fixed_layout(), program("wine")]
        self._server = [*_one_core(), program("wineserver")]
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.home = Path(os.environ.get("FARMD_WINE_HOME") or Path(cache, "farmd-wine"))
        require((self.home / "ready").exists(), "needs a Windows Python; .ci/wine builds one")
        _copy_prefix(self.home / "prefix", prefix := folder / "prefix")
        self.drive = prefix / "drive_c"
        self.env = {name: os.environ[name] for name in ("PATH", "HOME", "CI") if name in os.environ} | {
            "LC_ALL": "C.UTF-8",  # or Wine cannot store a file name with an accent
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # numpy fails on Wine's own C library
        }

    def __enter__(self):
        subprocess.run([*self._server, "--persistent"], env=self.env, stderr=subprocess.DEVNULL, check=True)
        return self

    def __exit__(self, *_):
        subprocess.run([*self._server, "--kill"], env=self.env)

    def start(self, *command, cwd=None, **variables):
        # Pipes throughout: under Wine 8, Python cannot start with a Unix file as a standard stream.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [*self._wine, *command], env=self.env | variables, cwd=cwd or self.drive, **streams
        )

    def run(self, *command, **options):
        """Its exit status, and all that it printed."""
        return finish(self.start(*command, **options))


def finish(process):
    process.stdin.close()
    output = b""
    # Not until the pipe closes: Wine's background processes hold it open.
    while (running := process.poll() is None) or select.select([process.stdout], [], [], 0)[0]:
        if select.select([process.stdout], [], [], 0.1)[0]:
            output += (chunk := process.stdout.read1())
            if not chunk and not running:
                break
    return process.returncode, output.decode(errors="replace")


@contextlib.contextmanager
def windows_python(folder):
    """Gives a function that runs Python with arguments, in a virtual environment that holds this checkout."""
    with Wine(folder) as wine:
        # Each stat asks this driver twice for the disk's serial number, which is a fifth of the tests' time.
        wine.env["WINEDLLOVERRIDES"] += ";mountmgr.sys="
        venv = wine.drive / "Program Files/farmd"
        options = ("--without-pip", "--system-site-packages", r"C:\Program Files\farmd")
        status, output = wine.run(wine.home / "python/python.exe", "-m", "venv", *options)
        assert status == 0, output
        (venv / "Lib/site-packages/checkout.pth").write_text(windows_path(REPOSITORY))
        yield partial(wine.run, venv / "Scripts/python.exe", cwd=REPOSITORY)
