"""One queue, used from two locales. A path is bytes, so every command must find the same files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.render.studio import OUTPUT, PAINTER
from tests.render.test_path_bytes import LATIN_1
from tests.support.needs import program, require
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Windows' paths are text")]
UTF_8 = "C.UTF-8"
ENCODINGS = {LATIN_1: "latin-1", UTF_8: "utf-8"}


@pytest.mark.parametrize("locales", [(LATIN_1, UTF_8), (UTF_8, LATIN_1)], ids="-then-".join)
def test_each_locale_renders_and_shows_the_shots_of_both(shared_night, tmp_path, locales):
    """The first starts the runner. The queue's own folder has an accent too."""
    night, names = shared_night, {LATIN_1: b"for\xeat", UTF_8: b"caf\xe9 " + "forêt".encode()}
    program("ffmpeg")
    made = subprocess.run([program("localedef"), "-i", "fr_FR", "-f", "ISO-8859-1", tmp_path / LATIN_1])
    require(made.returncode == 0, "needs the locales package")

    def farmd(locale, *line, **popen):
        env = {"LOCPATH": str(tmp_path), "LC_ALL": locale, "PYTHONUTF8": "0"}
        done = night.farm.command(*line, env=env, text=False, **popen)
        assert done.returncode == 0, done.stderr
        return done.stdout

    folders, shots = [tmp_path / os.fsdecode(names[locale]) for locale in locales], []
    for locale, folder in zip(locales, folders, strict=True):
        folder.mkdir()
        (folder / "plan.json").write_text('{"2": ["hold"]}')  # so that one runner serves both
        options = ("--frames=1-2", "--retries=0", f"--output={OUTPUT}", "--movie=m.mp4", "--logs=logs")
        shots.append(
            farmd(locale, "submit", *options, "--", *PAINTER, "{frame}", cwd=folder).decode().strip()
        )
    for folder in folders:
        until((folder / "painted.txt").exists, "a first frame")
    for process in night.shot_processes():  # each has found the runner's private copy, and locked it
        assert any(Path(file.path).parent.name == "copies" for file in process.open_files())
    for folder in folders:
        (folder / "go").touch()
    for shot, folder, other in zip(shots, folders, reversed(locales), strict=True):
        farmd(other, "shots", "wait", shot)
        assert sorted(os.listdir(folder / "out")) == ["f.0001.png", "f.0002.png"]
        assert (folder / "m.mp4").stat().st_size
        assert (night.queue / f"journal-{shot}.jsonl").exists()
        assert b"2 of 2" in farmd(other, "shots", "show", shot)
        for locale in locales:
            shown = json.loads(farmd(locale, "shots", "show", shot, "--json"))
            paths = [shown["folder"], shown["movie"], shown["frames"][0]["files"][0]]
            assert [path.encode(ENCODINGS[locale], "surrogateescape") for path in paths] == [
                bytes(folder / name) for name in ("", "m.mp4", "out/f.0001.png")
            ]
        night.on_page(shot, state="done", frames_done=2)
    assert [path.name for path in tmp_path.glob("state*")] == ["state é"]
